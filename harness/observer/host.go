package observer

import (
	"math"

	"golang.org/x/sys/unix"

	"github.com/clonecheck/clonecheck/internal/seccomp"
)

// rules stops each KVM ioctl for the tracer, apart from those that pair the clocks. Filters that a VMM adds later
// apply as well, and the strictest answer wins.
func (h Host) rules() (rules []seccomp.Rule) {
	add := func(mask, request, action uint32) {
		rules = append(rules, seccomp.Rule{Number: unix.SYS_IOCTL, Tests: []seccomp.Test{{Argument: 1, Mask: mask, Value: request}}, Action: action})
	}
	for number, request := range requests {
		if !h.Clocks && h.onlyPairsClocks(request) {
			add(math.MaxUint32, number, unix.SECCOMP_RET_ALLOW)
		}
	}
	add(0xff00, kvmType<<8, unix.SECCOMP_RET_TRACE)
	return append(rules, h.offsetRules()...)
}

// limitVPs applies Host.MaxVPs to a call. It returns the error with which the call is to fail, or zero.
func (k *interposer) limitVPs(p *pending) unix.Errno {
	const recommendedVPs, mostVPs = 9, 66 // KVM_CAP_NR_VCPUS and KVM_CAP_MAX_VCPUS
	switch limit := k.host.MaxVPs; {
	case limit == 0:
	case p.Name == "KVM_CHECK_EXTENSION" && (p.argument == recommendedVPs || p.argument == mostVPs):
		p.then(func(result *int64) { *result = min(*result, int64(limit)) })
	case p.Name == "KVM_CREATE_VM":
		p.then(func(fd *int64) { delete(k.created, int(*fd)) })
	case p.Name == "KVM_CREATE_VCPU":
		if k.created == nil {
			k.created = map[int]int{}
		}
		if k.created[p.fd]++; k.created[p.fd] > limit {
			return unix.EINVAL
		}
	}
	return 0
}
