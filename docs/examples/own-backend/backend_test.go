package main

import (
	"testing"

	"github.com/clonecheck/clonecheck/harness/lab/labtest"
	"github.com/clonecheck/clonecheck/vmm/backend/backendtest"
)

// TestMain runs the tests in the lab if this host has no usable KVM.
func TestMain(m *testing.M) { labtest.Main(m) }

func TestBackend(t *testing.T) { backendtest.Run(t, open) }
