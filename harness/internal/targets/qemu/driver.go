package qemu

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/clonecheck/clonecheck/guestagent/protocol"
	"github.com/clonecheck/clonecheck/harness/adapter"
	"github.com/clonecheck/clonecheck/harness/internal/targets/external"
)

const (
	// streamFile is the migration stream, in a snapshot.
	streamFile = "migration"
	// streamSocket carries it. "file:" came only with QEMU 8.2, and "exec:" needs a shell, which the lab lacks.
	streamSocket = "stream.sock"
)

type driver struct {
	*monitor
	dir string
	// templateBytes is the size of a clone's ramFile, and zero in a booted guest.
	templateBytes int64
}

func attach(ctx context.Context, process *external.Process, _ external.Settings) (external.Driver, error) {
	conn, err := process.Dial(ctx, "unix")
	if err != nil {
		return nil, err
	}
	d := &driver{monitor: newMonitor(conn), dir: process.Dir}
	if err := d.execute(ctx, "qmp_capabilities", nil, nil); err != nil {
		d.Close()
		return nil, err
	}
	return d, nil
}

func (d *driver) Close() { d.conn.Close() }

func (d *driver) Boot(ctx context.Context, _ adapter.BootRequest) error { return d.Resume(ctx) }
func (d *driver) Pause(ctx context.Context) error                       { return d.execute(ctx, "stop", nil, nil) }
func (d *driver) Resume(ctx context.Context) error                      { return d.execute(ctx, "cont", nil, nil) }

func (d *driver) Save(ctx context.Context, r adapter.SnapshotRequest) error {
	// The default limit of 128 MiB/s is for sparing a network.
	err := d.execute(ctx, "migrate-set-parameters", external.Object{"max-bandwidth": 1 << 40}, nil)
	if err == nil {
		err = d.enterMode(ctx, r.Machine.Mode)
	}
	switch {
	case err != nil:
	case r.Machine.Mode == mappedMode:
		err = d.migrateFile(ctx, "migrate", r.Path)
	default:
		err = d.receiveStream(ctx, r.Path)
	}
	if err != nil {
		return err
	}
	if err := d.awaitMigration(ctx); err != nil || r.Machine.Mode != templateMode {
		return err
	}
	return d.saveTemplate(r.Path)
}

func (d *driver) receiveStream(ctx context.Context, snapshot string) error {
	file, err := os.Create(filepath.Join(snapshot, streamFile))
	if err != nil {
		return err
	}
	defer file.Close()
	listener, err := net.Listen("unix", filepath.Join(d.dir, streamSocket))
	if err != nil {
		return err
	}
	defer listener.Close()
	defer context.AfterFunc(ctx, func() { listener.Close() })()
	if err := d.execute(ctx, "migrate", external.Object{"uri": "unix:" + streamSocket}, nil); err != nil {
		return err
	}
	conn, err := listener.Accept()
	if err == nil {
		err = transfer(ctx, conn, file, conn)
	}
	if err != nil {
		return fmt.Errorf("receiving the migration stream: %w", errors.Join(context.Cause(ctx), err))
	}
	return file.Close()
}

func (d *driver) Load(ctx context.Context, r adapter.RestoreRequest) (id protocol.Generation, err error) {
	err = d.enterMode(ctx, r.Machine.Mode)
	switch {
	case err != nil:
	case r.Machine.Mode == mappedMode:
		err = d.migrateFile(ctx, "migrate-incoming", r.Snapshot)
	default:
		err = d.sendStream(ctx, r.Snapshot)
	}
	if err != nil {
		return id, err
	}
	if template, err := os.Stat(filepath.Join(r.Snapshot, ramFile)); err == nil {
		d.templateBytes = template.Size()
	}
	if err := d.awaitMigration(ctx); err != nil || onARM64 {
		return id, err
	}
	var answer struct {
		GUID string `json:"guid"`
	}
	if err := d.execute(ctx, "query-vm-generation-id", nil, &answer); err != nil {
		return id, err
	}
	return inGuestOrder(answer.GUID)
}

func (d *driver) sendStream(ctx context.Context, snapshot string) error {
	file, err := os.Open(filepath.Join(snapshot, streamFile))
	if err != nil {
		return err
	}
	defer file.Close()
	socket := filepath.Join(d.dir, streamSocket)
	defer os.Remove(socket)
	if err := d.execute(ctx, "migrate-incoming", external.Object{"uri": "unix:" + streamSocket}, nil); err != nil {
		return err
	}
	conn, err := new(net.Dialer).DialContext(ctx, "unix", socket)
	if err == nil {
		err = transfer(ctx, conn, conn, file)
	}
	if err != nil {
		return fmt.Errorf("sending the migration stream: %w", errors.Join(context.Cause(ctx), err))
	}
	return nil
}

// transfer copies to or from conn, and closes it.
func transfer(ctx context.Context, conn net.Conn, to io.Writer, from io.Reader) error {
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	// Go would otherwise splice(2) through pooled pipes, which come and go, and look like a leak.
	_, err := io.CopyBuffer(struct{ io.Writer }{to}, struct{ io.Reader }{from}, make([]byte, 1<<20))
	return err
}

// awaitMigration also waits for the run state, which on the source changes after the migration's own.
func (d *driver) awaitMigration(ctx context.Context) error {
	for {
		var migration, run struct {
			Status string `json:"status"`
			Error  string `json:"error-desc"`
		}
		if err := d.execute(ctx, "query-migrate", nil, &migration); err != nil {
			return err
		}
		switch migration.Status {
		case "failed", "cancelled":
			return fmt.Errorf("the migration %s: %s", migration.Status, migration.Error)
		case "completed":
			if err := d.execute(ctx, "query-status", nil, &run); err != nil || run.Status != "finish-migrate" {
				return err
			}
		}
		time.Sleep(2 * time.Millisecond)
	}
}

// inGuestOrder reads a GUID's text, whose first three fields the guest has in little-endian order.
func inGuestOrder(guid string) (id protocol.Generation, err error) {
	err = id.UnmarshalText([]byte(strings.ReplaceAll(guid, "-", "")))
	slices.Reverse(id[0:4])
	slices.Reverse(id[4:6])
	slices.Reverse(id[6:8])
	return id, err
}
