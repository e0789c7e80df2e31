package runner

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/clonecheck/clonecheck/harness"
	"github.com/clonecheck/clonecheck/reports"
)

// Matcher compiles a --run or --skip pattern into a test of an item's names. Letter case does not matter.
func Matcher(flag, pattern string) (func(id string, requirements []string) bool, error) {
	expression, err := regexp.Compile("(?i)" + pattern)
	if err != nil {
		return nil, fmt.Errorf("%s %q is not a regular expression: %w", flag, pattern, err)
	}
	return func(id string, requirements []string) bool {
		return expression.MatchString(id) || slices.ContainsFunc(requirements, expression.MatchString)
	}, nil
}

// Select returns the cases that the --run, --skip and --shard flags choose. Each may be empty.
func Select(cases []harness.Case, run, skip, shard string) ([]harness.Case, error) {
	chosen := slices.Clone(cases)
	for _, filter := range []struct {
		flag, pattern string
		keep          bool
	}{{"--run", run, true}, {"--skip", skip, false}} {
		if filter.pattern == "" {
			continue
		}
		matches, err := Matcher(filter.flag, filter.pattern)
		if err != nil {
			return nil, err
		}
		if !slices.ContainsFunc(cases, func(c harness.Case) bool { return matches(c.ID, c.Requirements) }) {
			return nil, fmt.Errorf("%s %q matches no case or requirement; `clonecheck list` shows them", filter.flag, filter.pattern)
		}
		chosen = slices.DeleteFunc(chosen, func(c harness.Case) bool { return matches(c.ID, c.Requirements) != filter.keep })
	}
	if shard != "" {
		first, second, _ := strings.Cut(shard, "/")
		index, _ := strconv.Atoi(first)
		count, _ := strconv.Atoi(second)
		if index < 1 || index > count || count > len(cases) || shard != fmt.Sprintf("%d/%d", index, count) {
			return nil, fmt.Errorf("--shard %q is not I/N with 1 ≤ I ≤ N ≤ %d", shard, len(cases))
		}
		// Runs of neighbours, which share templates.
		chosen = chosen[(index-1)*len(chosen)/count : index*len(chosen)/count]
	}
	if len(chosen) == 0 {
		return nil, errors.New("--run, --skip and --shard together leave no case; `clonecheck list` shows them")
	}
	return chosen, nil
}

// Required returns the policy of --require, which takes "core", "all" and IDs.
func Required(requirements []harness.Requirement, flag string) (policy reports.Policy, err error) {
	for word := range strings.FieldsFuncSeq(flag, func(r rune) bool { return r == ',' || r == ' ' }) {
		known := false
		for _, r := range requirements {
			switch {
			case strings.EqualFold(word, r.ID):
				policy.Require, known = append(policy.Require, r.ID), true
			case strings.EqualFold(word, "all") || strings.EqualFold(word, "core") && r.Level == reports.Core:
				policy.RequireCases, known = append(policy.RequireCases, r.ID), true
			}
		}
		if !known {
			return policy, fmt.Errorf("--require takes core, all or requirement IDs, and %q is none; `clonecheck list` shows them", word)
		}
	}
	return policy, nil
}
