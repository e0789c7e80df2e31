package probe

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// maxSurveyFiles keeps a survey within one message.
const maxSurveyFiles = 400

// SurveyPlan says what to read under the root directory of PID 1, which is the workload's too.
type SurveyPlan struct {
	// Patterns are as for filepath.Glob. One that matches a folder takes in the files beneath it.
	Patterns []string
	// Commands are for /bin/sh, or are split at spaces if there is none.
	Commands []string
	// Patience bounds each command.
	Patience time.Duration
}

// Sample is one file, or the output of one command. Only a digest leaves the guest, since it may be a key.
type Sample struct {
	// From is the pattern or the command, and Name the file or the command.
	From, Name string
	// Digest is empty if there was nothing to read.
	Digest string
	Error  string `json:",omitempty"`
}

// Survey reads the files of a plan, and then runs its commands.
var Survey = define("survey", func(_ *server, plan SurveyPlan) (samples []Sample, err error) {
	// The thread ends with the work, and takes its root directory with it.
	err = onVP(0, func() error {
		if err := unix.Unshare(unix.CLONE_FS); err != nil {
			return os.NewSyscallError("unshare", err)
		}
		if err := errors.Join(unix.Chroot("/proc/1/root"), unix.Chdir("/")); err != nil {
			return os.NewSyscallError("chroot", err)
		}
		if samples, err = sampleFiles(plan.Patterns); err != nil {
			return err
		}
		for _, command := range plan.Commands {
			samples = append(samples, sample(command, command, func(w io.Writer) error { return runCommand(w, command, plan.Patience) }))
		}
		return nil
	})
	return samples, err
})

func sampleFiles(patterns []string) (samples []Sample, err error) {
	for _, pattern := range patterns {
		matches, err := filepath.Glob(pattern)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", pattern, err)
		}
		for _, match := range matches {
			if info, err := os.Stat(match); err == nil && info.IsDir() {
				match += "/" // The walk then enters a link to a folder too.
			}
			err := filepath.WalkDir(match, func(path string, _ fs.DirEntry, err error) error {
				if info, statErr := os.Stat(path); statErr == nil && info.Mode().IsRegular() {
					samples = append(samples, sample(pattern, path, func(w io.Writer) error { return copyFile(w, path) }))
				}
				if len(samples) > maxSurveyFiles {
					return fmt.Errorf("%s brings the files to over %d; name fewer", pattern, maxSurveyFiles)
				}
				return err
			})
			if err != nil {
				return nil, err
			}
		}
	}
	return samples, nil
}

func sample(from, name string, read func(io.Writer) error) Sample {
	s, hash := Sample{From: from, Name: name}, sha256.New()
	empty := fmt.Sprintf("%.16x", hash.Sum(nil))
	if err := read(hash); err != nil {
		s.Error = err.Error()
	} else if digest := fmt.Sprintf("%.16x", hash.Sum(nil)); digest != empty {
		s.Digest = digest
	}
	return s
}

func copyFile(w io.Writer, path string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	_, err = io.Copy(w, file)
	return err
}

func runCommand(w io.Writer, command string, patience time.Duration) error {
	words := []string{"/bin/sh", "-c", command}
	if _, err := os.Stat(words[0]); err != nil {
		if words = strings.Fields(command); len(words) == 0 {
			return errors.New("the command is empty")
		}
	}
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	var complaint firstBytes
	cmd := exec.CommandContext(ctx, words[0], words[1:]...)
	cmd.Stdout, cmd.Stderr, cmd.WaitDelay = w, &complaint, time.Second
	err := cmd.Run()
	if err != nil && ctx.Err() != nil {
		return fmt.Errorf("it did not end within %v", patience)
	}
	if err != nil {
		return fmt.Errorf("%w, saying %q", err, strings.TrimSpace(string(complaint)))
	}
	return nil
}

// firstBytes keeps the start of what is written to it.
type firstBytes []byte

func (f *firstBytes) Write(p []byte) (int, error) {
	*f = append(*f, p[:min(len(p), 200-len(*f))]...)
	return len(p), nil
}
