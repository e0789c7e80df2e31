package scan

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"time"
)

const (
	// A command runs mostRuns times, or as often as fits in half the shell's patience, but at least leastRuns times.
	leastRuns, mostRuns = 3, 32
	// seriesRuns is the number of runs over which a short field is compared.
	seriesRuns = 8
	// MaxOutput is how much of a run's output is searched for fields.
	MaxOutput = 64 << 10
)

// Output is what a command wrote in its runs.
type Output struct {
	// Runs has a digest of each run's output.
	Runs []Digest
	// Fields has those of all runs, and a field for each series of short words that look drawn.
	Fields []Field
	// Counts has the number of runs that each field came in. A series has none.
	Counts map[Digest]int
	// Cut says that a run wrote more than MaxOutput.
	Cut bool
	// Error has none of the command's text. Said is the start of its standard error, which may hold a secret.
	Error, Said string
}

// Shell says how commands run: under /bin/sh, or split at spaces if there is none.
type Shell struct {
	// Env is added to the caller's own.
	Env []string
	Dir string
	// Patience bounds each run.
	Patience time.Duration
}

// Sample runs a command many times. Earlier has the runs that the caller has made.
func (s *Scanner) Sample(shell Shell, command string, earlier ...Run) Output {
	var texts [][]byte
	for started := time.Now(); len(texts) < leastRuns || len(texts) < mostRuns && time.Since(started) < shell.Patience/2; {
		if len(texts) == len(earlier) {
			earlier = append(earlier, shell.Run(command))
		}
		run := earlier[len(texts)]
		if run.Err == nil && len(run.Text) == 0 {
			run.Err = errors.New("it wrote nothing")
		}
		if run.Err != nil && len(texts) == 0 {
			return Output{Error: run.Err.Error(), Said: string(run.Said)}
		}
		if run.Err != nil {
			// It may work only once.
			break
		}
		texts = append(texts, run.Text)
	}
	return s.describeRuns(texts)
}

func (s *Scanner) describeRuns(texts [][]byte) (output Output) {
	output.Counts = map[Digest]int{}
	for _, text := range texts {
		output.Runs, output.Cut = append(output.Runs, s.Digest(text)), output.Cut || len(text) > MaxOutput
		for _, field := range s.Fields(text[:min(len(text), MaxOutput)], ForOutput, "") {
			if field.Class != Token {
				continue
			}
			if output.Counts[field.Digest]++; output.Counts[field.Digest] == 1 {
				output.Fields = append(output.Fields, field)
			}
		}
	}
	if len(texts) >= seriesRuns {
		output.Fields = append(output.Fields, s.series(texts[:seriesRuns])...)
	}
	return output
}

// series follows each short word through the runs. One throw of a die repeats by chance, but not eight.
func (s *Scanner) series(texts [][]byte) (fields []Field) {
	var places [][]word
	for _, text := range texts {
		place := 0
		s.eachWord(text[:min(len(text), MaxOutput)], func(w word) {
			if place == len(places) {
				places = append(places, nil)
			}
			if !w.clock && len(w.text) < ForFile.number {
				places[place] = append(places[place], w)
			}
			place++
		})
	}
	for _, words := range places {
		var values []string
		var numbers []float64
		for _, w := range words {
			values = append(values, string(w.text))
			if number, err := strconv.ParseFloat(string(w.whole), 64); err == nil {
				numbers = append(numbers, number)
			}
		}
		isCounter := len(numbers) == len(words) && (slices.IsSorted(numbers) || slices.IsSortedFunc(numbers, func(a, b float64) int { return cmp.Compare(b, a) }))
		if len(words) == len(texts) && !isCounter && len(slices.Compact(slices.Sorted(slices.Values(values)))) >= 3 {
			fields = append(fields, Field{Digest: s.Digest([]byte(strings.Join(values, " "))), Line: words[0].line, Column: words[0].column})
		}
	}
	return fields
}

// Run is one run of a command.
type Run struct {
	// Text is its output, and Said the start of its standard error.
	Text, Said []byte
	Err        error
}

// Run runs a command once.
func (s Shell) Run(command string) Run {
	words := []string{"/bin/sh", "-c", command}
	if _, err := os.Stat(words[0]); err != nil {
		if words = strings.Fields(command); len(words) == 0 {
			return Run{Err: errors.New("the command is empty")}
		}
	}
	ctx, cancel := context.WithTimeout(context.Background(), s.Patience)
	defer cancel()
	output, complaint := &firstBytes{limit: MaxKeyFile}, &firstBytes{limit: 200}
	cmd := exec.CommandContext(ctx, words[0], words[1:]...)
	cmd.Stdout, cmd.Stderr, cmd.WaitDelay = output, complaint, time.Second
	cmd.Dir, cmd.Env = s.Dir, append(os.Environ(), s.Env...)
	err := cmd.Run()
	if err != nil && ctx.Err() != nil {
		err = fmt.Errorf("it did not end within %v", s.Patience)
	}
	return Run{output.text, bytes.TrimSpace(complaint.text), err}
}

// firstBytes keeps the start of what is written to it.
type firstBytes struct {
	text  []byte
	limit int
}

func (f *firstBytes) Write(p []byte) (int, error) {
	f.text = append(f.text, p[:min(len(p), f.limit-len(f.text))]...)
	return len(p), nil
}
