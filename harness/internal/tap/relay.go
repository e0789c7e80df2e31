package tap

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/clonecheck/clonecheck/internal/netstream"
)

// Relay joins a tap in another namespace to a link.
type Relay struct {
	name         string
	packets, tun *os.File
	link         io.ReadWriteCloser
	workers      sync.WaitGroup
}

// Join waits for Launch to send its tap on launcher, and starts to relay. It takes over the link if it succeeds.
func Join(ctx context.Context, launcher *net.UnixConn, name string, link io.ReadWriteCloser) (*Relay, error) {
	defer context.AfterFunc(ctx, func() { launcher.Close() })()
	text, control := make([]byte, 1024), make([]byte, unix.CmsgSpace(2*4))
	size, controlSize, _, _, err := launcher.ReadMsgUnix(text, control)
	if err != nil {
		return nil, fmt.Errorf("waiting for the tap device: %w", errors.Join(context.Cause(ctx), err))
	}
	messages, _ := unix.ParseSocketControlMessage(control[:controlSize])
	if len(messages) == 0 {
		return nil, Unavailable(errors.New(string(text[:size])))
	}
	fds, err := unix.ParseUnixRights(&messages[0])
	if err != nil || len(fds) != 2 {
		return nil, errors.Join(fmt.Errorf("the tap came with %d descriptors of 2", len(fds)), err)
	}
	// Only a read that the runtime polls ends at a Close.
	if err := unix.SetNonblock(fds[0], true); err != nil {
		return nil, errors.Join(err, unix.Close(fds[0]), unix.Close(fds[1]))
	}
	r := &Relay{name: name, packets: os.NewFile(uintptr(fds[0]), name), tun: os.NewFile(uintptr(fds[1]), device), link: link}
	r.workers.Go(r.fromTap)
	r.workers.Go(r.toTap)
	return r, nil
}

// Open attaches to the tap, for a VMM that takes a descriptor and not a name. The Relay keeps the file.
func (r *Relay) Open() (*os.File, error) { return r.tun, attach(r.tun, r.name) }

// Close ends the link. The namespace goes once its processes have.
func (r *Relay) Close() error {
	err := errors.Join(r.link.Close(), r.packets.Close(), r.tun.Close())
	r.workers.Wait()
	return err
}

func (r *Relay) fromTap() {
	var stream []byte
	for frame := make([]byte, netstream.MaxFrame); ; {
		size, err := r.packets.Read(frame)
		if errors.Is(err, unix.ENETDOWN) {
			continue
		}
		if err == nil {
			stream = netstream.Append(stream[:0], frame[:size])
			_, err = r.link.Write(stream)
		}
		if err != nil {
			return
		}
	}
}

// toTap holds a frame while the tap is full or nothing is attached to it, so the link's other end can tell.
func (r *Relay) toTap() {
	for frames := netstream.NewReader(r.link); ; {
		frame, err := frames.Next()
		if err != nil {
			return
		}
		for _, err = r.packets.Write(frame); errors.Is(err, unix.ENOBUFS); _, err = r.packets.Write(frame) {
			time.Sleep(10 * time.Millisecond)
		}
	}
}
