package runner

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/clonecheck/clonecheck/harness"
	"github.com/clonecheck/clonecheck/reports"
)

var selectable = []harness.Case{
	{ID: "gen/a", Requirements: []string{"GEN-1"}},
	{ID: "gen/b", Requirements: []string{"GEN-2", "REP-1"}, Quick: true},
	{ID: "rep/a", Requirements: []string{"REP-1"}},
	{ID: "clk/a", Requirements: []string{"CLK-1"}, Quick: true},
	{ID: "clk/b", Requirements: []string{"CLK-1"}},
}

func TestSelect(t *testing.T) {
	for _, test := range []struct {
		run, skip, shard, want, err string
		quick                       bool
	}{
		{want: "gen/a gen/b rep/a clk/a clk/b"},
		{run: "^gen/a$", want: "gen/a"},
		{run: "rep-1", want: "gen/b rep/a"},
		{run: "gen|rep", skip: "GEN-2", want: "gen/a rep/a"},
		{run: "clk", shard: "2/2", want: "clk/b"},
		{quick: true, want: "gen/b clk/a"},
		{quick: true, shard: "2/2", want: "clk/a"},
		{quick: true, run: "rep/", err: "leave no case"},
		{run: "nothing", err: `--run "nothing" matches no case`},
		{skip: "nothing", err: `--skip "nothing" matches no case`},
		{run: "(", err: "not a regular expression"},
		{run: "clk", skip: "clk", err: "leave no case"},
		{run: "gen/a", shard: "1/2", err: "leave no case"},
		{shard: "0/2", err: "not I/N"},
		{shard: "3/2", err: "not I/N"},
		{shard: "1", err: "not I/N"},
		{shard: "1/2/3", err: "not I/N"},
		{shard: "1/9223372036854775807", err: "not I/N"},
	} {
		chosen, err := Selection{test.run, test.skip, test.shard, test.quick}.Of(selectable)
		if test.err != "" {
			require.ErrorContains(t, err, test.err, "%+v", test)
			continue
		}
		require.NoError(t, err, "%+v", test)
		var ids []string
		for _, c := range chosen {
			ids = append(ids, c.ID)
		}
		assert.Equal(t, test.want, strings.Join(ids, " "), "%+v", test)
	}
}

func TestShardsHoldEachCaseOnce(t *testing.T) {
	for count := 1; count <= len(selectable); count++ {
		var all []harness.Case
		for index := range count {
			chosen, err := Selection{Shard: fmt.Sprintf("%d/%d", index+1, count)}.Of(selectable)
			require.NoError(t, err)
			all = append(all, chosen...)
		}
		assert.Equal(t, selectable, all)
	}
}

func TestRequired(t *testing.T) {
	requirements := []harness.Requirement{{ID: "GEN-1", Level: reports.Core}, {ID: "CLK-1", Level: reports.Extended}}
	for flag, want := range map[string]reports.Policy{
		"": {}, "ALL": {RequireCases: []string{"GEN-1", "CLK-1"}}, "core, clk-1": {RequireCases: []string{"GEN-1"}, Require: []string{"CLK-1"}},
	} {
		policy, err := Required(requirements, selectable, flag)
		require.NoError(t, err)
		assert.Equal(t, want, policy, flag)
	}
	_, err := Required(requirements, selectable, "core,GEN-9")
	require.ErrorContains(t, err, `"GEN-9"`)
	for _, word := range []string{"core", "GEN-1"} {
		_, err = Required(requirements, append(selectable[1:], harness.Case{Requirements: []string{"GEN-1"}, HostFlag: "amx"}), word)
		assert.ErrorContains(t, err, "no selected case checks that")
	}
}
