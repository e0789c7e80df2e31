package vmcmd

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/clonecheck/clonecheck/guestagent"
	"github.com/clonecheck/clonecheck/harness/internal/guest"
	"github.com/clonecheck/clonecheck/initramfs"
)

// imageFlags say what is in a guest's root file system.
type imageFlags struct {
	initramfs, agent, hooks string
	programs, files         []string
}

func (f *imageFlags) register(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.StringVar(&f.initramfs, "initramfs", "", "your own initramfs, whose /init starts an agent")
	flags.StringVar(&f.agent, "agent", "", "your own agent, which gets the workload as its arguments")
	flags.StringVar(&f.hooks, "hooks", "", "a folder of programs for the agent to run around snapshots and restores")
	flags.StringArrayVar(&f.programs, "program", nil, "another program of this host to pack; may be repeated")
	flags.StringArrayVar(&f.files, "file", nil, "a file or folder to pack at its absolute path; may be repeated")
}

// config finds the workload on this host, and returns the image but for its kernel.
func (f *imageFlags) config(workload []string) (config guest.Config, err error) {
	config = guest.Config{Initramfs: f.initramfs, Agent: f.agent, Hooks: f.hooks, Workload: slices.Clone(workload)}
	programs := slices.Clone(f.programs)
	if len(workload) > 0 {
		if f.initramfs != "" && f.agent == "" {
			return config, errors.New("the /init of --initramfs starts its own workload: leave out the command, or add --agent")
		}
		if config.Workload[0], err = findProgram(workload[0]); err != nil {
			return config, fmt.Errorf("the workload must be a program of this host: %w", err)
		}
		programs = append(programs, workload[0])
	}
	hooks, err := guest.HooksIn(f.hooks)
	config.Add = func(image *initramfs.Image) error {
		// Files come first, so that a folder of them cannot replace a program by a dangling link.
		for _, file := range f.files {
			if err := addFile(image, file); err != nil {
				return fmt.Errorf("--file: %w", err)
			}
		}
		for _, program := range programs {
			if err := addNamed(image, program, 0); err != nil {
				return err
			}
		}
		for _, hook := range hooks {
			if err := addProgram(image, filepath.Join(guestagent.HookDir, hook), filepath.Join(f.hooks, hook), 0); err != nil {
				return fmt.Errorf("--hooks: %w", err)
			}
		}
		return nil
	}
	return config, err
}

func findProgram(name string) (string, error) {
	path, err := exec.LookPath(name)
	if err != nil {
		return "", err
	}
	return filepath.Abs(path)
}

func addFile(image *initramfs.Image, name string) error {
	path, err := filepath.Abs(name)
	if err != nil {
		return err
	}
	if info, err := os.Stat(path); err == nil && info.IsDir() {
		return image.AddTree(path, path)
	}
	return image.AddHostFile(path, path)
}

// addNamed packs a program at its path on this host. One that was found on PATH is on the guest's too.
func addNamed(image *initramfs.Image, name string, depth int) error {
	path, err := findProgram(name)
	if err != nil {
		return err
	}
	if link := "/usr/local/bin/" + name; !strings.Contains(name, "/") && link != path {
		if err := image.AddSymlink(link, path); err != nil {
			return err
		}
	}
	return addProgram(image, path, path, depth)
}

// addProgram packs a program with its libraries, or a script with its interpreter.
func addProgram(image *initramfs.Image, path, hostPath string, depth int) error {
	const maxDepth = 4 // Linux's own limit.
	if err := image.AddProgram(path, hostPath); err != nil {
		return err
	}
	needed, err := interpreters(hostPath)
	if len(needed) > 0 && depth == maxDepth {
		return fmt.Errorf("the interpreters of %s form a loop", hostPath)
	}
	for _, interpreter := range needed {
		if err := addNamed(image, interpreter, depth+1); err != nil {
			return fmt.Errorf("the interpreter of %s: %w", hostPath, err)
		}
	}
	return err
}

// interpreters returns what a script's first line runs: a program, and the one that it names if it is env.
func interpreters(path string) ([]string, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	start, err := io.ReadAll(io.LimitReader(file, 256))
	line, _, _ := bytes.Cut(start, []byte("\n"))
	command, isScript := strings.CutPrefix(string(line), "#!")
	words := strings.Fields(command)
	if !isScript || len(words) == 0 {
		return nil, err
	}
	if filepath.Base(words[0]) == "env" {
		for _, word := range words[1:] {
			if !strings.HasPrefix(word, "-") && !strings.Contains(word, "=") {
				return []string{words[0], word}, nil
			}
		}
	}
	return words[:1], nil
}
