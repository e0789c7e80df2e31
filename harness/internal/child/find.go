package child

import (
	"errors"
	"os/exec"
	"path/filepath"
)

// Find returns the absolute path of a program, which a bare name has on PATH.
func Find(name string) (string, error) {
	program, err := exec.LookPath(name)
	if err != nil && !errors.Is(err, exec.ErrDot) {
		return "", err
	}
	return filepath.Abs(program)
}
