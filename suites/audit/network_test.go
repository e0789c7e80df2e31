package audit

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/clonecheck/clonecheck/guestagent/probe/auditprobe"
	"github.com/clonecheck/clonecheck/internal/scan"
	"github.com/clonecheck/clonecheck/reports/auditreport"
)

// online returns a boot in which the source and each clone have one value under a name. Zero is none.
func online(name string, values ...scan.Digest) *boot {
	b := &boot{}
	for i, report := range []*auditprobe.Report{&b.source, &b.clones[0], &b.clones[1]} {
		if report.Network.Values = map[string][]scan.Digest{}; values[i] != 0 {
			report.Network.Values[name] = values[i : i+1]
		}
	}
	return b
}

func networkRows(raw, repaired *boot) (rows []string, result auditreport.Result) {
	j := &judgement{Plan: &Plan{}, raw: &side{boot: raw}, repaired: &side{boot: repaired}}
	j.judgeNetwork()
	for _, r := range j.result.Rows {
		rows = append(rows, fmt.Sprint(r.Name, ": ", r.Raw, " ", r.Repaired))
	}
	return rows, j.result
}

func TestAnAddressMustBeEachClonesOwn(t *testing.T) {
	for values, want := range map[[3]scan.Digest]verdict{
		{1, 2, 3}: auditreport.Differs,
		{1, 1, 1}: auditreport.Repeats,
		{1, 2, 2}: auditreport.Repeats,
		{1, 2, 1}: auditreport.Repeats,
		{1, 2, 0}: auditreport.Missing,
	} {
		rows, _ := networkRows(online(scan.IPv4Address, 9, 9, 9), online(scan.IPv4Address, values[:]...))
		assert.Equal(t, []string{"IPv4 address: REPEATS " + string(want), "the kernel's TCP secrets: - note"}, rows, values)
	}
}

func TestASocketOnTheSourcesAddressIsAFinding(t *testing.T) {
	repaired := online(scan.IPv4Address, 1, 2, 3)
	repaired.clones[0].Network.Sockets = []auditprobe.Socket{
		{Holder: "etcd", Port: "TCP port 2380", Address: 1}, {Holder: "rebound", Address: 2}, {Holder: "on a bridge", Address: 8},
	}
	rows, result := networkRows(&boot{}, repaired)
	assert.Equal(t, []string{"IPv4 address: absent differs", "etcd:socket: - REPEATS", "the kernel's TCP secrets: - note"}, rows)
	assert.Contains(t, result.Rows[1].Detail, "TCP port 2380")
}

func TestTheNoteOnTCPSecretsSaysWhatWasMeasured(t *testing.T) {
	for second, want := range map[scan.Digest]string{5: "the same offset", 6: "different offsets"} {
		_, result := networkRows(&boot{}, online(auditprobe.TimestampOffset, 0, 5, second))
		assert.Contains(t, result.Rows[0].Detail, want)
	}
}

func TestAMissingNICOrLeaseIsNotExamined(t *testing.T) {
	_, result := networkRows(&boot{}, &boot{})
	assert.Contains(t, fmt.Sprint(result.NotExamined), "attaches no NIC")
	_, result = networkRows(&boot{}, online(scan.MAC, 1, 2, 3))
	assert.Contains(t, fmt.Sprint(result.NotExamined), "had taken none")
}
