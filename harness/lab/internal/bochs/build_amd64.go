package bochs

import (
	"bytes"
	"context"
	"crypto/sha256"
	"embed"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"syscall"

	"github.com/clonecheck/clonecheck/harness/internal/child"
	"github.com/clonecheck/clonecheck/internal/cache"
	"github.com/clonecheck/clonecheck/internal/decompress"
	"github.com/clonecheck/clonecheck/internal/pinned"
)

// tarball is the source of Debian 13's Bochs. The mirrors drop a version once it is superseded, and the snapshot archive keeps it.
var tarball = pinned.File{
	URLs: []string{
		"http://deb.debian.org/debian/pool/main/b/bochs/bochs_3.0+dfsg.orig.tar.xz",
		"https://snapshot.debian.org/file/ddf79e36d37983df903e137da8a6f18089d04612",
	},
	Size:   3896488,
	SHA256: "78f6c73d4a6472d5130a87ab9dc306d02c7c71ed8e25b3a8ef642e2a7acd282b",
}

// source holds the files that join Bochs's own, and the patches. Each patch begins with its reasons.
//
//go:embed source
var source embed.FS

// configure leaves out every display, network device and debugger.
var configure = []string{
	"./configure", "--with-nogui", "--enable-cpu-level=6", "--enable-x86-64", "--enable-smp", "--enable-vmx=2", "--enable-avx", "--enable-evex",
	"--enable-protection-keys", "--enable-long-phy-address", "--enable-repeat-speedups", "--enable-handlers-chaining", "--enable-trace-linking",
	"--disable-large-ramfile", "--disable-pci", "--disable-cdrom", "--disable-gameport", "--disable-logging", "--disable-stats",
	"--disable-show-ips", "--disable-readline", "--disable-docbook", "--disable-xpm", "--disable-plugins",
	"CFLAGS=-O2", "CXXFLAGS=-O2 -w -fno-pie -fno-stack-protector -fcf-protection=none -U_FORTIFY_SOURCE", "LDFLAGS=-no-pie",
}

const (
	program = "bochs"
	install = "Debian and Ubuntu: apt-get install g++ make patch; Fedora: dnf install gcc-c++ make patch"
)

var tools = []string{"g++", "make", "patch", "tar"}

// cacheName changes with anything that changes the program.
func cacheName() string {
	hash := sha256.New()
	fmt.Fprintln(hash, tarball.SHA256, configure)
	for _, name := range sourceFiles("*") {
		text, _ := source.ReadFile(name) // It is embedded.
		hash.Write(text)
	}
	return fmt.Sprintf("lab-bochs-%x", hash.Sum(nil)[:6])
}

func sourceFiles(pattern string) []string {
	names, _ := fs.Glob(source, "source/"+pattern) // The patterns are constants.
	return names
}

// cached returns the path of the program, which it first builds if the cache has none.
func cached(ctx context.Context, from pinned.File, progress io.Writer) (string, error) {
	dir, err := cache.Fill(ctx, cacheName(), progress, func(staging string) error {
		if missing := (Bochs{}).Spec().Missing(); missing != nil {
			return fmt.Errorf("building it needs %s on PATH (%s)", strings.Join(missing, ", "), install)
		}
		fmt.Fprintf(progress, "The Intel lab runs on Bochs. Building it once from Debian's source package into %s, which takes a minute or two.\n", cache.Location())
		archive, err := from.Get(ctx, progress)
		if err != nil {
			return err
		}
		return build(ctx, archive, staging)
	})
	if err != nil {
		return "", fmt.Errorf("get Bochs for the Intel lab: %w", err)
	}
	return filepath.Join(dir, program), nil
}

// build leaves only the program in dir.
func build(ctx context.Context, archive []byte, dir string) error {
	tree := filepath.Join(dir, "tree")
	added, _ := fs.Sub(source, "source") // The name is valid.
	if err := os.CopyFS(tree, added); err != nil {
		return err
	}
	files, err := decompress.Reader(archive)
	if err != nil {
		return err
	}
	defer files.Close()
	if err := run(ctx, tree, files, "tar", "-xf", "-", "--strip-components=1", "--no-same-owner"); err != nil {
		return err
	}
	var steps [][]string
	for _, name := range sourceFiles("*.patch") {
		steps = append(steps, []string{"patch", "-p1", "--fuzz=0", "-i", filepath.Base(name)})
	}
	// Bochs's Makefile links SIMX86_OBJS, and leaves it to be set.
	for _, step := range append(steps, configure, []string{"make", "-s", "-j" + strconv.Itoa(runtime.NumCPU()), program, "SIMX86_OBJS=lab.o"}) {
		if err := run(ctx, tree, nil, step...); err != nil {
			return err
		}
	}
	if err := os.Rename(filepath.Join(tree, program), filepath.Join(dir, program)); err != nil {
		return err
	}
	return os.RemoveAll(tree)
}

// run runs one step of the build, and quotes the end of its output if it fails.
func run(ctx context.Context, dir string, input io.Reader, command ...string) error {
	var output child.Tail
	cmd := exec.Command(command[0], command[1:]...)
	cmd.Dir, cmd.Stdin, cmd.Stdout, cmd.Stderr = dir, input, &output, &output
	// The variables of an outer make, or a CXXFLAGS, must not change a build whose name in the cache does not show them.
	cmd.Env = []string{"PATH=" + os.Getenv("PATH"), "HOME=" + os.Getenv("HOME"), "TMPDIR=" + dir, "LC_ALL=C"}
	step, err := child.StartGroup(cmd, syscall.SIGTERM, func() (func(), error) { return func() {}, cmd.Start() })
	if err != nil {
		return err
	}
	defer context.AfterFunc(ctx, step.Kill)()
	<-step.Exited()
	if ctx.Err() != nil || step.ExitCode() == 0 {
		return context.Cause(ctx)
	}
	const quoted = 2000
	text := bytes.TrimSpace(output.Bytes())
	return fmt.Errorf("%s ended with %s:\n%s", command[0], step.Ending(), text[max(0, len(text)-quoted):])
}
