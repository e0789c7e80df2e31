package labtest

import (
	"bytes"
	"context"
	"debug/elf"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/clonecheck/clonecheck/harness/lab"
)

// session is a lab that is ready to run this test binary.
type session struct {
	lab *lab.Lab
	dir string
	env []string
}

func startSession(files []string) (*session, error) {
	found, err := findGuest()
	if err != nil {
		return nil, err
	}
	encoded, err := json.Marshal(found)
	if err != nil {
		return nil, err
	}
	s := &session{env: []string{kernelVariable + "=" + string(encoded)}}
	for _, setting := range os.Environ() {
		for _, prefix := range []string{"CLONECHECK_", "RAPID_", "GORACE=", "GODEBUG=", "GOTRACEBACK="} {
			if strings.HasPrefix(setting, prefix) {
				s.env = append(s.env, setting)
			}
		}
	}
	// The lab has KVM, and must not start another. The last setting of a variable wins.
	s.env = append(s.env, "CLONECHECK_LAB="+string(lab.Never), "CLONECHECK_LAB_HOST=")
	if s.dir, err = os.Getwd(); err != nil {
		return nil, err
	}

	emulator, err := lab.Fetch(context.Background(), os.Getenv("CLONECHECK_LAB_HOST"), os.Stderr)
	if err != nil {
		return nil, err
	}
	config := lab.Config{
		Kernel: &found.Kernel, Emulator: emulator, Files: append([]string{found.Kernel.ELF}, found.Modules...),
	}
	if found.Kernel.BzImage != "" {
		config.Files = append(config.Files, found.Kernel.BzImage)
	}
	if _, err := os.Stat("testdata"); err == nil {
		config.Files = append(config.Files, "testdata")
	}
	for _, path := range slices.Concat(files, filepath.SplitList(os.Getenv("CLONECHECK_LAB_FILES"))) {
		if program, err := elf.Open(path); err == nil {
			_ = program.Close()
			config.Programs = append(config.Programs, path)
		} else if path != "" {
			config.Files = append(config.Files, path)
		}
	}
	if s.lab, err = lab.Start(context.Background(), config); err != nil {
		return nil, err
	}
	return s, nil
}

func (s *session) run(ctx context.Context, args []string, stdout, stderr io.Writer) (int, error) {
	return s.lab.Run(ctx, lab.Command{Path: lab.Self, Args: args, Env: s.env, Dir: s.dir, Stdout: stdout, Stderr: stderr})
}

// outputFlags name the files and folders that a test binary writes for the go command.
var outputFlags = []string{
	"test.coverprofile", "test.gocoverdir", "test.cpuprofile", "test.memprofile",
	"test.blockprofile", "test.mutexprofile", "test.trace",
}

// runPackage runs all selected tests in a lab, with this process's flags and output.
func runPackage(files []string) (int, error) {
	s, err := startSession(files)
	if err != nil {
		return 0, err
	}
	defer s.lab.Close()
	ctx := context.Background()

	var args []string
	outputs := map[string]string{}
	flag.Visit(func(f *flag.Flag) {
		value := f.Value.String()
		switch {
		case f.Name == "test.testlogfile":
			// Without this log the go command does not cache a result that depends on a kernel.
			return
		case slices.Contains(outputFlags, f.Name) && value != "":
			if !filepath.IsAbs(value) {
				value = filepath.Join(flagValue("test.outputdir"), value)
			}
			outputs["/tmp/"+f.Name] = value
			value = "/tmp/" + f.Name
		}
		args = append(args, "-"+f.Name+"="+value)
	})
	if dir, ok := outputs["/tmp/test.gocoverdir"]; ok {
		if err := s.lab.CopyIn(ctx, dir, "/tmp/test.gocoverdir"); err != nil {
			return 0, err
		}
	}
	code, err := s.run(ctx, append(args, flag.Args()...), os.Stdout, os.Stderr)
	if err != nil {
		return 0, err
	}
	for labPath, hostPath := range outputs {
		// A test binary that crashed has written none.
		if err := s.lab.CopyOut(ctx, labPath, hostPath); err != nil && (code == 0 || !errors.Is(err, fs.ErrNotExist)) {
			return 0, err
		}
	}
	return code, nil
}

// runTest runs t's test in the lab. It passes only if the lab's output says that it did: a test
// binary that finds nothing to run exits with 0 too.
func (s *session) runTest(t *testing.T) {
	t.Helper()
	levels := strings.Split(t.Name(), "/")
	for i, level := range levels {
		levels[i] = "^" + regexp.QuoteMeta(level) + "$"
	}
	args := []string{"-test.v", "-test.run=" + strings.Join(levels, "/"), "-test.short=" + flagValue("test.short")}
	var transcript bytes.Buffer
	output := io.MultiWriter(&transcript, &quoted{to: t.Output()})
	code, err := s.run(t.Context(), args, output, output)
	said := func(verdict string) bool {
		return strings.Contains(transcript.String(), fmt.Sprintf("--- %s: %s (", verdict, t.Name()))
	}
	switch {
	case err != nil:
		t.Fatal(err)
	case code != 0:
		t.Fatalf("failed in the lab, with exit code %d", code)
	case said("SKIP"):
		t.Skip("skipped in the lab")
	case !said("PASS"):
		t.Fatal("the test did not run in the lab")
	}
}

// quoted marks each line, so that the go command does not take the lab's verdicts for this process's.
type quoted struct {
	to      io.Writer
	midLine bool
}

func (q *quoted) Write(p []byte) (int, error) {
	for line := range bytes.Lines(p) {
		prefix := "lab| "
		if q.midLine {
			prefix = ""
		}
		if _, err := fmt.Fprintf(q.to, "%s%s", prefix, line); err != nil {
			return 0, err
		}
		q.midLine = !bytes.HasSuffix(line, []byte("\n"))
	}
	return len(p), nil
}
