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

// Selection holds the flags that choose cases. The zero value chooses all.
type Selection struct {
	Run, Skip, Shard string
	Quick            bool
}

// Of returns the chosen cases.
func (s Selection) Of(cases []harness.Case) ([]harness.Case, error) {
	chosen := slices.DeleteFunc(slices.Clone(cases), func(c harness.Case) bool { return s.Quick && !c.Quick })
	for _, filter := range []struct {
		flag, pattern string
		keep          bool
	}{{"--run", s.Run, true}, {"--skip", s.Skip, false}} {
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
	if shard := s.Shard; shard != "" {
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
		return nil, errors.New("--run, --skip, --quick and --shard together leave no case; `clonecheck list` shows them")
	}
	return chosen, nil
}

// Required returns the policy of --require, which takes "core", "all" and IDs. It refuses a word that none of the
// selected cases checks, since that would be met without a test.
func Required(requirements []harness.Requirement, selected []harness.Case, flag string) (policy reports.Policy, err error) {
	for word := range strings.FieldsFuncSeq(flag, func(r rune) bool { return r == ',' || r == ' ' }) {
		known, checked := false, false
		for _, r := range requirements {
			switch {
			case strings.EqualFold(word, r.ID):
				policy.Require = append(policy.Require, r.ID)
			case strings.EqualFold(word, "all") || strings.EqualFold(word, "core") && r.Level == reports.Core:
				policy.RequireCases = append(policy.RequireCases, r.ID)
			default:
				continue
			}
			known = true
			checked = checked || slices.ContainsFunc(selected, func(c harness.Case) bool {
				return !c.IsOptional() && slices.Contains(c.Requirements, r.ID)
			})
		}
		if !known {
			return policy, fmt.Errorf("--require takes core, all or requirement IDs, and %q is none; `clonecheck list` shows them", word)
		}
		if !checked {
			return policy, fmt.Errorf("--require names %s, and no selected case checks that, or only an optional one", word)
		}
	}
	return policy, nil
}
