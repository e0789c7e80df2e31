package probe

import (
	"os"
	"sync"
)

// Connections counts the connections that the probe is blocked on or using, the caller's included.
var Connections = define("connections", func(s *server, _ None) (int, error) { return int(s.connections.Load()), nil })

// numberList is the numbers that the host has sent, in the order of their arrival.
type numberList struct {
	mu      sync.Mutex
	arrived []int
}

// AddNumber records a number. Sent many times without waiting, it makes numbered input.
var AddNumber = define("add-number", func(s *server, number int) (None, error) {
	s.numbers.mu.Lock()
	defer s.numbers.mu.Unlock()
	s.numbers.arrived = append(s.numbers.arrived, number)
	return None{}, nil
})

// TakeNumbers returns the numbers that have arrived since it was last called.
var TakeNumbers = define("take-numbers", func(s *server, _ None) (arrived []int, _ error) {
	s.numbers.mu.Lock()
	defer s.numbers.mu.Unlock()
	arrived, s.numbers.arrived = s.numbers.arrived, nil
	return arrived, nil
})

// ReadFile returns the text of a small file, such as one in /proc.
var ReadFile = define("read-file", func(_ *server, path string) (string, error) {
	text, err := os.ReadFile(path)
	return string(text), err
})
