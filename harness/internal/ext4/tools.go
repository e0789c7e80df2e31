// Package ext4 makes and lists ext4 images with e2fsprogs 1.46 or later. It mounts nothing, and needs no root.
package ext4

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"os/exec"
	"strings"

	"github.com/clonecheck/clonecheck/harness/internal/exit"
)

// imageName is what the tools call the image, in their working directory. They would take a "?" in its path for the start of options.
const imageName = "root.ext4"

// command prepares a program of e2fsprogs, which an ordinary user's PATH may lack. It has none of the user's settings.
func command(ctx context.Context, dir, tool string, args ...string) (*exec.Cmd, error) {
	for _, folder := range []string{"", "/usr/sbin/", "/sbin/"} {
		if path, err := exec.LookPath(folder + tool); err == nil {
			cmd := exec.CommandContext(ctx, path, args...)
			// The fixed time, in 2001, is each file's ctime. So no guest takes a file of the image for one that it wrote.
			cmd.Dir, cmd.Env = dir, []string{"MKE2FS_CONFIG=absent", "E2FSCK_CONFIG=absent", "SS_READLINE_PATH=none",
				"E2FSPROGS_FAKE_TIME=1000000000", "E2FSCK_TIME=1000000000"}
			return cmd, nil
		}
	}
	return nil, exit.Unavailable.New(tool + " is not on PATH or in /sbin; install the package e2fsprogs")
}

// CheckTools says how to get the programs, if one is missing.
func CheckTools() error {
	for _, tool := range []string{"mke2fs", "debugfs", "e2fsck"} {
		if _, err := command(context.Background(), "", tool); err != nil {
			return err
		}
	}
	return nil
}

// run takes any exit status up to highest for a success, and returns the output.
func run(ctx context.Context, dir string, highest int, tool string, args ...string) ([]byte, error) {
	cmd, err := command(ctx, dir, tool, args...)
	if err != nil {
		return nil, err
	}
	said, err := cmd.CombinedOutput()
	if status := cmd.ProcessState.ExitCode(); status < 0 || status > highest {
		return nil, cmp.Or(context.Cause(ctx), fmt.Errorf("%s: %w: %s", tool, err, oneLine(said)))
	}
	return said, nil
}

func oneLine(said []byte) string {
	return strings.Join(strings.Fields(string(bytes.ToValidUTF8(said[:min(len(said), 400)], []byte("?")))), " ")
}
