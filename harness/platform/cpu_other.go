//go:build !amd64

package platform

// CPUVirtualizes is true, since only x86 has a software KVM.
func CPUVirtualizes() bool { return true }

// withCPU never claims bare metal, since /proc/cpuinfo does not show a hypervisor here.
func (p Platform) withCPU(string) Platform { return p }
