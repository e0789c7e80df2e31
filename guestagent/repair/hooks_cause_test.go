package repair

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/clonecheck/clonecheck/guestagent/protocol"
)

func TestAHookThatCannotRunNamesTheCause(t *testing.T) {
	for text, want := range map[string]string{
		"#!/bin/sh\r\nexit 0\r\n":         "CRLF",
		"#!/usr/bin/env sh\r\nexit 0\r\n": "CRLF",
		"#!/bin/sh -e\r\nexit 0\r\n":      "CRLF",
		"\ufeff#!/bin/sh\nexit 0\n":       "byte order mark",
		"\xff\xfe#\x00!\x00":              "byte order mark",
		"#! /no/such/shell -e\n":          `its interpreter "/no/such/shell" does not exist`,
		"exit 0\n":                        "names no interpreter",
		"#!/bin/sh\nexit 3\n":             "/hook: exit status 3",
	} {
		dir := t.TempDir()
		require.NoError(t, os.WriteFile(filepath.Join(dir, "hook"), []byte(text), 0o700))
		assert.ErrorContains(t, DirectoryHook(dir)(t.Context(), Event{Kind: PreSnapshot}), want, "%q", text)
	}
}

func TestALinkToNothingIsNotPassedOver(t *testing.T) {
	dir := t.TempDir()
	require.NoError(t, os.Symlink("/no/such/file", filepath.Join(dir, "link")))
	for _, hooks := range []string{dir, filepath.Join(dir, "link")} {
		assert.ErrorContains(t, DirectoryHook(hooks)(t.Context(), Event{Kind: PreSnapshot}), "a link to /no/such/file")
	}
}

func TestNotesGoToTheirStepAndAreBounded(t *testing.T) {
	ctx, notes := withNotes(t.Context())
	Note(ctx, protocol.StepIdentity, "kept")
	Note(ctx, protocol.StepHooks, make([]string, maxNotes+2)...)
	results := []protocol.StepResult{{Step: protocol.StepIdentity}, {Step: protocol.StepEntropy}, {Step: protocol.StepHooks}}
	notes.addTo(&protocol.Message{Steps: results})
	assert.Equal(t, []string{"kept"}, results[0].Notes)
	assert.Empty(t, results[1].Notes)
	assert.Equal(t, []string{"and 2 more"}, results[2].Notes[maxNotes:])
}

func FuzzReadShebang(f *testing.F) {
	f.Add([]byte("#! /bin/sh -e\r\n"))
	f.Fuzz(func(t *testing.T, start []byte) {
		interpreter, flaw := readShebang(start)
		assert.NotEqual(t, interpreter == "", flaw == "")
		assert.Contains(t, string(start), interpreter)
	})
}
