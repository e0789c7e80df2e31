package fingerprint

// Fake is a guest in a folder.
type Fake struct {
	Root   string
	Mounts map[string]bool
	// Network has a name and a value in each entry.
	Network      [][2]string
	NetworkError error
}

func (f Fake) Take(plan Plan, key *Key) (*Fingerprint, error) {
	network := func(add func(string, []byte)) error {
		for _, entry := range f.Network {
			add(entry[0], []byte(entry[1]))
		}
		return f.NetworkError
	}
	return take(guest{root: f.Root, mounts: f.Mounts, network: network, spareTimes: func() {}}, plan, key)
}

var LocalMounts = localMounts
