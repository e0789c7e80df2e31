package lab

import "github.com/clonecheck/clonecheck/harness/lab/internal/bochs"

func init() { emulators["bochs"] = bochs.Bochs{} }
