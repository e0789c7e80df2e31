// Package kmsg reads the kernel's log.
package kmsg

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// Record is one message of the kernel itself.
type Record struct {
	Time time.Duration `json:"time_ns"`
	Text string        `json:"text"`
}

// IsForkReseed says whether the record is the generator's notice that it has reseeded for a new
// generation ID.
func (r Record) IsForkReseed() bool {
	return strings.Contains(r.Text, "crng reseeded due to virtual machine fork")
}

// Log is a position in the kernel's log.
type Log struct {
	fd     int
	read   func(fd int, buffer []byte) (int, error)
	buffer [8192]byte
	// overruns counts the times that the ring overwrote records before they were read.
	overruns int
}

// Open starts at the end of the log.
func Open() (*Log, error) {
	fd, err := unix.Open("/dev/kmsg", unix.O_RDONLY|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, fmt.Errorf("opening /dev/kmsg: %w", err)
	}
	log := &Log{fd: fd, read: unix.Read}
	return log, log.SkipToEnd()
}

// SkipToEnd passes over all that has been logged so far.
func (l *Log) SkipToEnd() error {
	_, err := unix.Seek(l.fd, 0, unix.SEEK_END)
	return err
}

// Read returns the new records, having waited at most patience for one.
func (l *Log) Read(patience time.Duration) ([]Record, error) {
	if patience > 0 {
		if err := l.await(patience); err != nil {
			return nil, err
		}
	}
	var records []Record
	for {
		n, err := l.read(l.fd, l.buffer[:])
		switch {
		case errors.Is(err, unix.EAGAIN):
			return records, nil
		case errors.Is(err, unix.EPIPE): // The ring overran; the next read is its oldest record.
			l.overruns++
		case err != nil:
			return records, fmt.Errorf("reading /dev/kmsg: %w", err)
		default:
			if record, ok := parse(string(l.buffer[:n])); ok {
				records = append(records, record)
			}
		}
	}
}

// await returns once there may be a record, or after patience.
func (l *Log) await(patience time.Duration) error {
	_, err := unix.Poll([]unix.PollFd{{Fd: int32(l.fd), Events: unix.POLLIN}}, int(patience.Milliseconds()))
	if errors.Is(err, unix.EINTR) {
		return nil
	}
	return err
}

// parse reads "PRIORITY,SEQUENCE,MICROSECONDS,FLAGS;TEXT". It drops what user space wrote, which never
// has facility 0, so that no process can pose as the kernel.
func parse(raw string) (Record, bool) {
	head, body, _ := strings.Cut(raw, ";")
	fields := strings.Split(head, ",")
	if len(fields) < 3 {
		return Record{}, false
	}
	priority, priorityErr := strconv.Atoi(fields[0])
	micros, timeErr := strconv.ParseInt(fields[2], 10, 64)
	text, _, _ := strings.Cut(body, "\n")
	return Record{Time: time.Duration(micros) * time.Microsecond, Text: text}, priorityErr == nil && timeErr == nil && priority>>3 == 0
}
