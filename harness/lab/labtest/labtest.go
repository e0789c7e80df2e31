// Package labtest gives tests a /dev/kvm under a plain `go test`, so no -exec wrapper is needed.
// Where the host has no hardware KVM, the tests run in one lab per package. They never skip.
//
// To run the whole package there:
//
//	func TestMain(m *testing.M) { labtest.Main(m) }
//
// To keep most tests on the host, where they are fast and have its tools, use MainOnHost and wrap
// each test that needs KVM in Run.
//
// The lab holds the test binary, the package's testdata folder and the kernel. These steer it:
//
//	CLONECHECK_LAB        auto (the default), always or never
//	CLONECHECK_KERNEL     a kernel's path, "reference" or "distribution"
//	CLONECHECK_LAB_HOST   amd or intel, which also asks for the lab
//	CLONECHECK_LAB_FILES  more files, folders and programs to carry in, separated by colons
//
// Every variable that starts with CLONECHECK_ or RAPID_ is passed in.
package labtest

import (
	"cmp"
	"context"
	"encoding/json"
	"flag"
	"fmt"
	"os"
	"strings"
	"sync"
	"testing"

	"github.com/clonecheck/clonecheck/harness/lab"
	"github.com/clonecheck/clonecheck/initramfs/kernel"
)

// kernelVariable hands the host's kernel to the tests in the lab, where finding it would be slow.
const kernelVariable = "CLONECHECK_LAB_KERNEL"

// Main runs the package's tests where there is a /dev/kvm, and exits. files are carried into the lab
// at their absolute paths, programs with their libraries. Listing and fuzzing stay on the host.
func Main(m *testing.M, files ...string) {
	lab.Main()
	flag.Parse()
	needed, err := labNeeded()
	if err == nil && (!needed || flagValue("test.list") != "" || flagValue("test.fuzz") != "") {
		os.Exit(m.Run())
	}
	code := 1
	if err == nil {
		code, err = runPackage(files)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "labtest:", err)
		code = 1
	}
	os.Exit(code)
}

// shared is the lab that Run uses.
var shared struct {
	start func() (*session, error)
	open  *session
}

// MainOnHost runs the package's tests on the host, and exits. The first Run boots the lab.
func MainOnHost(m *testing.M, files ...string) {
	lab.Main()
	shared.start = sync.OnceValues(func() (s *session, err error) {
		shared.open, err = startSession(files)
		return shared.open, err
	})
	code := m.Run()
	if shared.open != nil {
		_ = shared.open.lab.Close()
	}
	os.Exit(code)
}

// Run calls test where there is a /dev/kvm. If that is the lab, the calling test is run again there
// in a process of its own, and its output and outcome become this one's.
func Run(t *testing.T, test func(t *testing.T)) {
	t.Helper()
	needed, err := labNeeded()
	if err != nil {
		t.Fatal(err)
	}
	if !needed {
		test(t)
		return
	}
	if shared.start == nil {
		t.Fatal("labtest.Run needs labtest.MainOnHost in TestMain")
	}
	s, err := shared.start()
	if err != nil {
		t.Fatal(err)
	}
	s.runTest(t)
}

// Kernel returns the kernel for guests. Its files can be read wherever the test runs.
func Kernel(t testing.TB) *kernel.Kernel {
	t.Helper()
	found, err := findGuest()
	if err != nil {
		t.Fatal(err)
	}
	k := found.Kernel
	return &k
}

// GuestModules returns the module files for Kernel's kernel.GuestDrivers, in load order.
func GuestModules(t testing.TB) []string {
	t.Helper()
	found, err := findGuest()
	if err != nil {
		t.Fatal(err)
	}
	return found.Modules
}

type guest struct {
	Kernel  kernel.Kernel
	Modules []string
}

var findGuest = sync.OnceValues(func() (found guest, err error) {
	if encoded := os.Getenv(kernelVariable); encoded != "" {
		err = json.Unmarshal([]byte(encoded), &found)
		return found, err
	}
	k, err := kernel.Find(context.Background(), kernel.Options{Path: os.Getenv("CLONECHECK_KERNEL"), Fetch: true, Progress: os.Stderr})
	if err != nil {
		return found, err
	}
	modules, err := k.Modules(kernel.GuestDrivers...)
	return guest{*k, modules}, err
})

func labNeeded() (bool, error) {
	mode := lab.Mode(strings.ToLower(cmp.Or(os.Getenv("CLONECHECK_LAB"), string(lab.Auto))))
	if err := mode.Validate(); err != nil {
		return false, fmt.Errorf("CLONECHECK_LAB %w", err)
	}
	mode, err := mode.On(os.Getenv("CLONECHECK_LAB_HOST"))
	if err != nil {
		return false, fmt.Errorf("CLONECHECK_LAB_HOST: %w", err)
	}
	// The KVM backend's own tests use this package, so it cannot open that backend.
	needed, err := mode.Choose(func() error {
		device, err := os.OpenFile("/dev/kvm", os.O_RDWR, 0)
		if err != nil {
			return err
		}
		return device.Close()
	})
	if !needed && err != nil {
		return false, fmt.Errorf("%w; give this user access to KVM (the kvm group), or set CLONECHECK_LAB=always", err)
	}
	return needed, nil
}

func flagValue(name string) string {
	if f := flag.Lookup(name); f != nil {
		return f.Value.String()
	}
	return ""
}
