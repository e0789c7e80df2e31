package initramfs

import (
	"io/fs"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestInterpreters(t *testing.T) {
	dir := t.TempDir()
	find := func(name string) (string, error) { return filepath.Join(dir, name), nil }
	file := func(name, text string) string {
		require.NoError(t, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o755))
		return filepath.Join(dir, name)
	}
	env, shell := file("env", "\x7fELF"), file("sh", "\x7fELF")
	wrapper := file("python", "#! "+shell+" -e\n")

	found, err := Interpreters(file("script", "#!"+env+" -S -u HOME A=b python -I\n"), find)
	require.NoError(t, err)
	assert.Equal(t, []Interpreter{{env, env}, {"python", wrapper}, {shell, shell}}, found)
	found, err = Interpreters(shell, find)
	require.NoError(t, err)
	assert.Empty(t, found)

	_, err = Interpreters(file("loop", "#!"+env+" loop"), find)
	require.ErrorContains(t, err, "form a loop")
	_, err = Interpreters(file("orphan", "#!"+env+" absent"), find)
	require.ErrorIs(t, err, fs.ErrNotExist)
	assert.ErrorContains(t, err, `orphan needs the interpreter "absent"`)
}

func FuzzInterpreterNames(f *testing.F) {
	f.Add("#!/usr/bin/env -S -u A b=c python3\n")
	f.Fuzz(func(t *testing.T, start string) {
		for _, name := range interpreterNames(start) {
			assert.NotEmpty(t, name)
			assert.Contains(t, start, name)
		}
	})
}
