// Command own-backend is an adapter that puts a Backend of your own under the whole suite.
package main

import (
	"github.com/clonecheck/clonecheck/harness/target/intree"
	"github.com/clonecheck/clonecheck/vmm/backend"
	"github.com/clonecheck/clonecheck/vmm/backend/kvm"
)

// mine borrows its other methods from KVM. Replace them one at a time.
type mine struct{ backend.Backend }

func (mine) Name() string { return "mine" }

func open() (backend.Backend, error) {
	borrowed, err := kvm.Open()
	return mine{borrowed}, err
}

func main() {
	intree.Main(intree.Config{Backend: "mine", Open: open})
}
