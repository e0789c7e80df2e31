package crosvm

import (
	"github.com/clonecheck/clonecheck/harness/adapter"
	"github.com/clonecheck/clonecheck/harness/internal/targets/external"
)

var disks = external.Disks{
	Args:     func(adapter.Device) []string { return []string{"--block", "path=" + external.DiskFile} },
	ReadOnly: true, ReadOnlyArgs: []string{"--block", "path=" + external.ReadOnlyDiskFile + ",ro=true"},
}
