package lab

import "github.com/clonecheck/clonecheck/harness/lab/internal/qemu"

func init() { emulators["qemu"] = qemu.NewX86() }
