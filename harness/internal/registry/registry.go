// Package registry keeps an adapter's VMs under the names that the harness gave them.
package registry

import (
	"errors"
	"fmt"
	"sync"

	"github.com/clonecheck/clonecheck/harness/adapter"
)

// VM is an entry of a Registry. Either method may be called during an operation on the VM.
type VM interface {
	Status() adapter.Status
	Destroy() error
}

// Registry is safe for concurrent use, and its zero value is empty. A VM that hangs in Destroy delays no call about
// another.
type Registry[V VM] struct{ vms sync.Map }

// Add fails if the name is taken.
func (r *Registry[V]) Add(name string, vm V) error {
	if _, taken := r.vms.LoadOrStore(name, vm); taken {
		return fmt.Errorf("there is already a VM called %q", name)
	}
	return nil
}

// Find fails if there is no such VM.
func (r *Registry[V]) Find(name string) (vm V, err error) {
	if found, ok := r.vms.Load(name); ok {
		return found.(V), nil
	}
	return vm, fmt.Errorf("there is no VM called %q", name)
}

// Status fails if there is no such VM.
func (r *Registry[V]) Status(name string) (adapter.Status, error) {
	vm, err := r.Find(name)
	if err != nil {
		return adapter.Status{}, err
	}
	return vm.Status(), nil
}

// Destroy forgets a VM and destroys it. An unknown VM is no error.
func (r *Registry[V]) Destroy(name string) error {
	if vm, ok := r.vms.LoadAndDelete(name); ok {
		return vm.(V).Destroy()
	}
	return nil
}

// DestroyAll goes on after a failure.
func (r *Registry[V]) DestroyAll() (err error) {
	for name := range r.vms.Range {
		err = errors.Join(err, r.Destroy(name.(string)))
	}
	return err
}
