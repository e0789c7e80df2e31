package contract

import "fmt"

// Topology is the VPs of a guest at the boundary.
type Topology struct {
	// Capacity is the number of VPs that exist.
	Capacity int `json:"capacity"`
	// Online says that VPs 0..Online-1 were online.
	Online int `json:"online"`
}

// Validate checks the topology against itself and a host's limit.
func (t Topology) Validate(maxVPs int) error {
	if t.Online < 1 || t.Online > t.Capacity {
		return fmt.Errorf("%d online VPs do not fit a capacity of %d", t.Online, t.Capacity)
	}
	if t.Capacity > maxVPs {
		return fmt.Errorf("a capacity of %d VPs is above this host's limit of %d", t.Capacity, maxVPs)
	}
	return nil
}

// CheckTarget says why a clone cannot have target VPs online, if it cannot.
func (t Topology) CheckTarget(target int, guestCanOnline bool) error {
	if target < t.Online || target > t.Capacity {
		return fmt.Errorf("a target of %d VPs is outside this snapshot's range, %d to %d", target, t.Online, t.Capacity)
	}
	if target != t.Online && !guestCanOnline {
		return fmt.Errorf("a target of %d VPs needs a guest that can online VPs; this one must keep its %d", target, t.Online)
	}
	return nil
}
