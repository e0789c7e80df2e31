package probe

import (
	"bytes"
	"compress/flate"
	"encoding/gob"
	"errors"
	"time"

	"github.com/clonecheck/clonecheck/guestagent/probe/auditprobe"
)

// AuditParameter on the kernel's command line has the probe trace a user's processes. The agent's unit in users' images
// tests for this name.
const AuditParameter = "clonecheck.survey=1"

// Pack encodes an audit's plan or report. JSON would spoil a name that is not UTF-8.
func Pack(value any) ([]byte, error) {
	var packed bytes.Buffer
	compressor, _ := flate.NewWriter(&packed, flate.BestSpeed) // The level is valid.
	err := errors.Join(gob.NewEncoder(compressor).Encode(value), compressor.Close())
	return packed.Bytes(), err
}

// Unpack undoes Pack.
func Unpack(packed []byte, value any) error {
	return gob.NewDecoder(flate.NewReader(bytes.NewReader(packed))).Decode(value)
}

// Audit takes a packed auditprobe.Plan, and keeps the packed report for TakeAudit.
var Audit = define("audit", func(s *server, packed []byte) (None, error) {
	var plan auditprobe.Plan
	if err := Unpack(packed, &plan); err != nil {
		return None{}, err
	}
	// The thread ends with the work, and takes its root directory with it.
	return None{}, onVP(0, func() error {
		report, err := s.draws.Read(plan)
		if err == nil {
			s.auditReport, err = Pack(report)
		}
		return err
	})
})

// TakeAudit returns the next part of the report, or nothing at its end.
var TakeAudit = define("take-audit", func(s *server, _ None) ([]byte, error) {
	part := s.auditReport[:min(len(s.auditReport), 32<<10)]
	s.auditReport = s.auditReport[len(part):]
	return part, nil
})

// WarmUp takes a packed auditprobe.WarmUp.
var WarmUp = define("warm-up", func(s *server, packed []byte) (attempt auditprobe.Attempt, _ error) {
	var warmUp auditprobe.WarmUp
	if err := Unpack(packed, &warmUp); err != nil {
		return attempt, err
	}
	err := onVP(0, func() (err error) {
		attempt, err = s.draws.WarmUp(warmUp)
		return err
	})
	return attempt, err
})

// MarkBoundary tells the tracer that the snapshot comes next.
var MarkBoundary = define("mark-boundary", func(s *server, _ None) (None, error) {
	s.draws.MarkBoundary()
	return None{}, nil
})

// AwaitIdle waits for at most the given time until the guest is idle, and says whether it is.
var AwaitIdle = define("await-idle", func(_ *server, patience time.Duration) (bool, error) { return auditprobe.AwaitIdle(patience) })
