package qemu

import (
	"context"
	"fmt"
	"os"
	"path/filepath"

	"github.com/clonecheck/clonecheck/harness/adapter"
	"github.com/clonecheck/clonecheck/harness/internal/targets/external"
	"github.com/clonecheck/clonecheck/internal/sparse"
)

const (
	mappedMode   = "mapped-ram"
	templateMode = "template"
	// ramFile backs the guest's RAM in templateMode. It is in a VM's scratch folder, and in a snapshot.
	ramFile = "ram"
)

var modes = []external.Mode{
	{
		// See https://www.qemu.org/docs/master/devel/migration/mapped-ram.html.
		Name: mappedMode, Summary: "migration to file:, with each page at a fixed offset (QEMU 9.0)",
		Apply: func(v *external.VMM) { v.Oldest, v.Streams = [2]int{9, 0}, false },
	},
	{
		// See https://www.qemu.org/docs/master/system/vm-templating.html.
		Name: templateMode, Summary: "clones map their template's memory file privately (QEMU 8.2)",
		Apply: func(v *external.VMM) {
			args, stage := v.Args, v.Stage
			v.Oldest = [2]int{8, 2}
			v.Args = func(l external.Launch) []string { return append(args(l), templateArgs(l)...) }
			v.Stage = func(scratch string, r adapter.RestoreRequest) error {
				// A link spares the path QEMU's quoting.
				if err := os.Symlink(filepath.Join(r.Snapshot, ramFile), filepath.Join(scratch, ramFile)); err != nil || stage == nil {
					return err
				}
				return stage(scratch, r)
			}
		},
	},
}

func templateArgs(l external.Launch) []string {
	sharing := "share=on"
	if l.Restore != nil {
		sharing = "share=off,readonly=on,rom=off"
	}
	return []string{
		"-object", fmt.Sprintf("memory-backend-file,id=pc.ram,mem-path=%s/%s,size=%dM,%s", external.ScratchDir, ramFile, l.Boot.MemoryMiB, sharing),
		"-machine", "memory-backend=pc.ram",
	}
}

// enterMode sets the mode's migration capability, which both ends need.
func (d *driver) enterMode(ctx context.Context, mode string) error {
	capability := map[string]string{mappedMode: "mapped-ram", templateMode: "x-ignore-shared"}[mode]
	if capability == "" {
		return nil
	}
	return d.execute(ctx, "migrate-set-capabilities", external.Object{"capabilities": []external.Object{{"capability": capability, "state": true}}}, nil)
}

// saveTemplate copies the RAM that the stream has left out, so that the source can run on. A clone's RAM is
// private and therefore in the stream, so its file is empty.
func (d *driver) saveTemplate(snapshot string) error {
	ram, saved := filepath.Join(d.dir, external.ScratchDir, ramFile), filepath.Join(snapshot, ramFile)
	if d.templateBytes == 0 {
		return sparse.CopyTree(ram, saved)
	}
	if err := os.WriteFile(saved, nil, 0o600); err != nil {
		return err
	}
	return os.Truncate(saved, d.templateBytes)
}

// migrateFile runs "migrate" or "migrate-incoming" on a snapshot's file.
func (d *driver) migrateFile(ctx context.Context, command, snapshot string) error {
	address := external.Object{"transport": "file", "filename": filepath.Join(snapshot, streamFile), "offset": 0}
	return d.execute(ctx, command, external.Object{"channels": []external.Object{{"channel-type": "main", "addr": address}}}, nil)
}
