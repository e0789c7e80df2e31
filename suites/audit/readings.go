package audit

import (
	"fmt"
	"maps"

	"github.com/clonecheck/clonecheck/guestagent/probe"
	"github.com/clonecheck/clonecheck/guestagent/probe/auditprobe"
	"github.com/clonecheck/clonecheck/reports/auditreport"
)

// Answer is a result, even of an audit that broke, with the logs of its VMs.
type Answer struct {
	Result auditreport.Result
	Logs   map[string][]byte
}

// Readings is what Run has read. The command line unpacks them, since a worker may be emulated.
type Readings struct {
	// Answer has an outcome only if a step broke.
	Answer
	Source reading
	Clones [2]reading
	// Restless says that a guest was read before it had become idle.
	Restless bool
}

// reading is a guest's packed report, and the DHCP client that its link has heard, if any.
type reading struct {
	Packed     []byte
	DHCPClient string
}

// boot is one cold boot of the guest: a reading before its snapshot, and one of each clone.
type boot struct {
	source auditprobe.Report
	clones [2]auditprobe.Report
}

func (r reading) unpack(source auditprobe.Report) (report auditprobe.Report, err error) {
	if err = probe.Unpack(r.Packed, &report); err == nil {
		err = report.Expand(source)
	}
	addLease(&report.Network, r.DHCPClient, source.Network)
	return report, err
}

func (r Readings) unpack() (b boot, err error) {
	b.source, err = r.Source.unpack(auditprobe.Report{})
	for i := 0; i < len(b.clones) && err == nil; i++ {
		b.clones[i], err = r.Clones[i].unpack(b.source)
	}
	return b, err
}

// Judge returns the result of two boots, or of the first that broke.
func (p *Plan) Judge(repaired, raw Readings) Answer {
	answer := Answer{Logs: map[string][]byte{}}
	maps.Copy(answer.Logs, repaired.Logs)
	maps.Copy(answer.Logs, raw.Logs)
	var boots [2]boot
	for i, half := range []Readings{repaired, raw} {
		if answer.Result = half.Result; half.Result.Outcome != "" {
			return answer
		}
		var err error
		if boots[i], err = half.unpack(); err != nil {
			answer.Result = auditreport.Result{Outcome: auditreport.Broken, Error: fmt.Sprint("unpacking the guest's report: ", err)}
			return answer
		}
	}
	answer.Result = p.judge(&boots[1], &boots[0], repaired.Restless || raw.Restless)
	if !p.OwnInit {
		answer.Result.NotExamined = append(answer.Result.NotExamined, "what a process makes of $HOSTNAME, unless a file or a --check shows it")
	}
	return answer
}
