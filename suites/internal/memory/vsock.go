package memory

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"net"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"

	"github.com/clonecheck/clonecheck/guestagent/probe"
	"github.com/clonecheck/clonecheck/harness"
	"github.com/clonecheck/clonecheck/harness/adapter"
	"github.com/clonecheck/clonecheck/suites/internal/resources"
	"github.com/clonecheck/clonecheck/suites/rig"
)

// The input is numbered blocks, few enough for a guest's socket to hold. A block repeats its record, so it is found
// wherever packets and pages divide it.
const (
	blocks          = 96
	recordsPerBlock = 64
)

// diffVsock leaves input in receive buffers that the guest posted before the last snapshot, and has not written since.
// A clone cannot read it, because its connections are reset. So the case looks for it in a full snapshot of the clone.
func diffVsock(t *harness.T) {
	if t.Description.Transport != adapter.Vsock {
		t.NotApplicablef("the target has no vsock device")
	}
	c := startChain(rig.Boot(t, rig.Guest{VPs: 1}))
	sendUnread(c.VM)
	c.extend()
	clone := c.check(t.Checker, "a clone of the diff", stamps(probe.Stamps{Rest: 1}))
	inClone := blocksIn(clone)
	arrived, lost := len(inClone), 0
	if arrived < blocks {
		inSource := blocksIn(c.VM)
		arrived = len(inSource)
		for block := range inSource {
			if !inClone[block] {
				lost++
			}
		}
	}
	t.Notef("Of the %d KiB that were sent, %d are in the guest's memory.", blocks, arrived)
	if arrived < blocks/2 {
		t.Unprovenf("pages that the vsock device wrote: a full snapshot does not show its input either")
		return
	}
	harness.Equal(t.FromHost(), "KiB of vsock input that the source has and the clone lacks", 0, lost)
}

// sendUnread returns once the VMM has taken all the blocks.
func sendUnread(vm *rig.VM) {
	const port = 7100
	t := vm.T
	accepted := make(chan *net.UnixConn, 1)
	ended := t.Context().Done()
	resources.Serve(t, fmt.Sprintf("%s_%d", filepath.Join(vm.Dir, adapter.VsockSocket), port), func(conn net.Conn) {
		accepted <- conn.(*net.UnixConn)
		<-ended
	})
	if _, err := rig.TryAsk(vm, probe.LeaveUnread, port); err != nil {
		vm.Silentf("%s: %v", vm.Name, err)
	}
	var conn *net.UnixConn
	select {
	case conn = <-accepted:
	case <-ended:
		t.Brokenf("the guest's connection never reached the host")
	}
	var input []byte
	for block := range uint64(blocks) {
		input = append(input, bytes.Repeat(binary.BigEndian.AppendUint64([]byte(probe.UnreadMagic), block), recordsPerBlock)...)
	}
	t.Try(conn.SetWriteDeadline(time.Now().Add(t.Patience(15 * time.Second))))
	if _, err := conn.Write(input); err != nil {
		vm.Silentf("sending to %s: %v", vm.Name, err)
	}
	raw, err := conn.SyscallConn()
	t.Try(err)
	rig.Eventually(t, t.Patience(5*time.Second), func() bool {
		queued := 0
		t.Try(raw.Control(func(fd uintptr) { queued, err = unix.IoctlGetInt(int(fd), unix.SIOCOUTQ) }))
		t.Try(err)
		return queued == 0
	})
}

// blocksIn ends the VM, and returns the blocks that a full snapshot of it has.
func blocksIn(vm *rig.VM) map[uint64]bool {
	found := map[uint64]bool{}
	resources.WalkPages(vm.T, vm.Snapshot(rig.Capture{Unprepared: true, Full: true, Last: true}).Path, func(_ string, _ int64, page []byte) {
		// Only a number with the magic on both sides counts, since the probe's own program has the word too.
		for i, parts := 1, bytes.Split(page, []byte(probe.UnreadMagic)); i < len(parts)-1; i++ {
			if len(parts[i]) == 8 && binary.BigEndian.Uint64(parts[i]) < blocks {
				found[binary.BigEndian.Uint64(parts[i])] = true
			}
		}
	})
	return found
}
