package adapter_test

import (
	"context"
	"fmt"
	"net"

	"github.com/clonecheck/clonecheck/harness/adapter"
)

// myVMM shows one method. A real target implements them all.
type myVMM struct{ adapter.Target }

func (myVMM) Describe(context.Context) (adapter.Description, error) {
	return adapter.Description{
		Protocol: adapter.Protocol, Name: "my-vmm", Version: "1.0", Backend: "kvm", MaxVPs: 8,
		Capabilities: []adapter.Capability{adapter.GenerationID}, Transport: adapter.Vsock, GenerationDevice: "acpi",
		ClockPolicies: []adapter.ClockPolicy{{Name: "frozen"}},
	}, nil
}

func ExampleServe() {
	// An adapter's main passes adapter.Stdio() in place of this pipe.
	ours, harness := net.Pipe()
	go func() { _ = adapter.Serve(myVMM{}, ours) }()

	client := adapter.NewClient(harness)
	defer client.Close()
	description, err := client.Describe(context.Background())
	fmt.Println(description.Name, description.Capabilities, err)
	// Output: my-vmm [generation-id] <nil>
}
