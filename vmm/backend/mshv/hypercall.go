package mshv

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"slices"
	"sync"

	"golang.org/x/sys/unix"
)

// channel is a partition's or a VP's descriptor, with the pages through which its calls pass data. It is
// safe for concurrent use.
type channel struct {
	descriptor
	mu sync.Mutex
	// pages is nil once the channel is closed.
	pages []byte
}

// openChannel makes a request that returns a new descriptor. size is that of the largest blob.
func openChannel(parent descriptor, r request, args any, size int) (*channel, error) {
	pages, err := allocate(max(size, 2*pageSize))
	if err != nil {
		return nil, err
	}
	fd, err := parent.ioctl(r, args)
	if err != nil {
		return nil, errors.Join(err, unix.Munmap(pages))
	}
	return &channel{descriptor: descriptor{parent.driver, fd}, pages: pages}, nil
}

func (c *channel) close() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.pages == nil {
		return nil
	}
	err := errors.Join(c.descriptor.close(), unix.Munmap(c.pages))
	// The number may soon be another file's.
	c.pages, c.fd = nil, -1
	return err
}

// refusal is a hypercall that reached the hypervisor and failed there.
type refusal struct {
	call   hypercall
	status status
	errno  error
}

func (r *refusal) Error() string {
	return fmt.Sprintf("%s: hypervisor status %#x (%s)", hypercallNames[r.call], uint16(r.status), cmp.Or(statusNames[r.status], "unknown"))
}

func (r *refusal) Unwrap() error { return r.errno }

// isRefusal tells the hypervisor's "no" from a failure of the driver or a lack of memory.
func isRefusal(err error) bool {
	_, refused := errors.AsType[*refusal](err)
	return refused && !mustRepeat(err) && !errors.Is(err, unix.ENOMEM)
}

// call makes a hypercall. input leaves out the partition ID, and output is nil, a pointer or a slice. A
// rep call returns how many of its elements were done, which is all of them unless it fails.
func (c *channel) call(code hypercall, reps int, output any, input ...any) (done int, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.pages == nil {
		return 0, os.ErrClosed
	}
	in, out := c.pages[:pageSize], c.pages[pageSize:2*pageSize]
	encoded := encode(make([]byte, 8), input...)
	copy(in, encoded)
	args := hypercallArgs{Code: uint16(code), Reps: uint16(reps), InputSize: uint16(len(encoded)), Input: addressOf(in)}
	if output != nil {
		args.OutputSize, args.Output = uint16(binary.Size(output)), addressOf(out)
	}
	_, err = c.ioctl(rootHypercall, &args)
	switch {
	case args.Status != 0:
		return int(args.Reps), &refusal{code, status(args.Status), err}
	case err != nil:
		return 0, fmt.Errorf("%s: %w", hypercallNames[code], err)
	case int(args.Reps) != reps:
		return int(args.Reps), fmt.Errorf("%s: only %d of %d elements were done", hypercallNames[code], args.Reps, reps)
	}
	if output != nil {
		decode(out, output)
	}
	return reps, nil
}

func (c *channel) property(name property) (result uint64, err error) {
	if _, err := c.call(callGetProperty, 0, &result, name, uint32(0)); err != nil {
		return 0, fmt.Errorf("reading partition property %#x: %w", name, err)
	}
	return result, nil
}

// setProperty works only on a partition's channel.
func (c *channel) setProperty(name property, to uint64) error {
	if _, err := c.call(callSetProperty, 0, nil, name, uint32(0), to); err != nil {
		return fmt.Errorf("setting partition property %#x to %#x: %w", name, to, err)
	}
	return nil
}

// registersPerCall is the number of assignments that fit an input page.
const registersPerCall = 127

func (v *vp) get(names ...register) ([]value, error) {
	values := make([]value, 0, len(names))
	for batch := range slices.Chunk(names, registersPerCall) {
		got := make([]value, len(batch))
		if done, err := v.call(callGetRegisters, len(batch), got, v.index, uint32(0), batch); err != nil {
			return nil, fmt.Errorf("reading register %#x: %w", batch[min(done, len(batch)-1)], err)
		}
		values = append(values, got...)
	}
	return values, nil
}

func (v *vp) getOne(name register) (uint64, error) {
	values, err := v.get(name)
	if err != nil {
		return 0, err
	}
	return values[0][0], nil
}

// set writes registers in the order given.
func (v *vp) set(assignments ...assignment) error {
	for batch := range slices.Chunk(assignments, registersPerCall) {
		if done, err := v.call(callSetRegisters, len(batch), nil, v.index, uint32(0), batch); err != nil {
			return fmt.Errorf("writing register %#x: %w", batch[min(done, len(batch)-1)].Name, err)
		}
	}
	return nil
}

// getBlob returns the first size bytes of a blob.
func (c *channel) getBlob(kind blob, size int) ([]byte, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if err := c.transfer(getVPState, kind, make([]byte, size)); err != nil {
		return nil, fmt.Errorf("reading the %v: %w", kind, err)
	}
	return bytes.Clone(c.pages[:size]), nil
}

func (c *channel) setBlob(kind blob, data []byte) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if err := c.transfer(setVPState, kind, data); err != nil {
		return fmt.Errorf("writing the %v: %w", kind, err)
	}
	return nil
}

// transfer offers the fewest pages that hold data, since the driver hands the hypervisor all of them.
func (c *channel) transfer(r request, kind blob, data []byte) error {
	if c.pages == nil {
		return os.ErrClosed
	}
	buffer := c.pages[:(len(data)+pageSize-1)&^(pageSize-1)]
	clear(buffer[copy(buffer, data):])
	args := vpStateArgs{Type: kind, Size: uint32(len(buffer)), Buffer: addressOf(buffer)}
	if _, err := c.ioctl(r, &args); err != nil {
		return err
	}
	if int(args.Size) < len(data) {
		return fmt.Errorf("the driver moved %d bytes of %d", args.Size, len(data))
	}
	return nil
}
