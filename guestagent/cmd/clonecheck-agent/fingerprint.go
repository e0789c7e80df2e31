package main

import (
	"bytes"
	"errors"
	"flag"
	"fmt"
	"os"
	"time"

	"golang.org/x/term"

	"github.com/clonecheck/clonecheck/guestagent/fingerprint"
)

const fingerprintUsage = `Usage: clonecheck-agent fingerprint [FLAG...] <KEY >FINGERPRINT

Prints keyed digests of this VM's identity, addresses, keys and seeds, for clonecheck compare.
It changes nothing, and needs no running agent. Run it as root, with the same key and flags in
each clone. Make the key on your host: openssl rand -hex 32

  --key-file PATH     read the key from a file, and not from standard input
  --check COMMAND     a command whose tokens must differ between clones; may be repeated
  --file PATTERN      a file, folder or pattern that must differ; may be repeated
  --search DIR        search only here for private keys; may be repeated (every local file system)
  --timeout DURATION  the time to read all files, and for each run of a check (1m)

Exit codes: 0 a fingerprint was printed, which says what could not be read; 2 none was.
`

func runFingerprint(arguments []string) error {
	var plan fingerprint.Plan
	flags := flag.NewFlagSet("fingerprint", flag.ExitOnError)
	flags.Usage = func() { fmt.Fprint(os.Stderr, fingerprintUsage) }
	for name, list := range map[string]*[]string{"check": &plan.Checks, "file": &plan.Files, "search": &plan.Search} {
		flags.Func(name, "", func(value string) error {
			*list = append(*list, value)
			return nil
		})
	}
	keyFile := flags.String("key-file", "-", "")
	flags.DurationVar(&plan.Timeout, "timeout", time.Minute, "")
	_ = flags.Parse(arguments) // It exits.
	if flags.NArg() > 0 {
		return errors.New("fingerprint takes only flags: put a --check in quotes. For a workload of that name, put -- before it")
	}
	if err := plan.Validate(); err != nil {
		return err
	}
	key, err := readKey(*keyFile)
	if err != nil {
		return err
	}
	taken, err := fingerprint.Take(plan, key)
	if err != nil {
		return err
	}
	// A console saves these lines with the fingerprint, so they have no sealed text.
	for _, item := range taken.Items {
		if item.Problem != "" {
			fmt.Fprintf(os.Stderr, "clonecheck-agent: %s: %s\n", item.Name, item.Problem.Explain())
		}
	}
	return taken.Write(os.Stdout)
}

func readKey(path string) (*fingerprint.Key, error) {
	if path != "-" {
		return fingerprint.ReadKeyFile(path)
	}
	if !term.IsTerminal(int(os.Stdin.Fd())) {
		return fingerprint.ReadKey(os.Stdin)
	}
	// An echo would put the key into the console's log.
	fmt.Fprint(os.Stderr, "Key: ")
	typed, err := term.ReadPassword(int(os.Stdin.Fd()))
	fmt.Fprintln(os.Stderr)
	if err != nil {
		return nil, fmt.Errorf("reading the key: %w", err)
	}
	return fingerprint.ReadKey(bytes.NewReader(typed))
}
