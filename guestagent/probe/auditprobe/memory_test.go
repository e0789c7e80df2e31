package auditprobe

import (
	"bytes"
	"encoding/binary"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/clonecheck/clonecheck/internal/scan"
)

func drawn(seed byte, size int) []byte {
	content := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{seed}).Read(content)
	return content
}

func testScanner(memory []byte) *scanner {
	return &scanner{reader: testReader(), heap: heap{memory: bytes.NewReader(memory), chunks: map[uint64][]extent{}, pools: map[uint64][]extent{}}, needles: map[uint64][]needle{}}
}

func TestOnlyMemoryInUseHoldsAValue(t *testing.T) {
	const start, cacheKey = pageSize, 0x1122334455667788
	memory := make([]byte, 2*pageSize)
	put := func(at int, word uint64) { binary.LittleEndian.PutUint64(memory[at:], word) }
	put(start+8, 0x291)
	// These chunks are in use, in a bin, in the tcache, in use, and the top.
	chunks := []int{start + 0x290, start + 0x310, start + 0x390, start + 0x410, start + 0x490}
	for i, size := range []uint64{0x81, 0x81, 0x80, 0x81, pageSize - 0x490 + 1} {
		put(chunks[i]+8, size)
	}
	put(chunks[2]+24, cacheKey)
	s := testScanner(memory)
	s.main, s.cacheKeys = extent{start, 2 * pageSize}, []uint64{cacheKey}
	var values []*value
	for i, chunk := range chunks {
		values = append(values, &value{content: drawn(byte(i), 16)})
		s.seek(values[i], Getrandom)
		copy(memory[chunk+35:], values[i].content)
		copy(memory[chunk+80:], drawn(byte(10+i), 16))
	}
	s.scan(bytes.Clone(memory), 0, "heap")
	for i, inUse := range []bool{true, false, false, true, false} {
		assert.Equal(t, inUse, values[i].inUse, i)
	}
	require.Len(t, s.runs, 2, "what is derived from a draw")
	assert.EqualValues(t, chunks[3]+80, s.runs[1].Address)
}

func TestATwisterIsFollowedFromItsSeed(t *testing.T) {
	// Python gives this for random.Random(int.from_bytes(b"\x01" * 2496, "little")).getstate()[1][100].
	assert.Equal(t, uint32(4017419772), seedTwister(bytes.Repeat([]byte{1}, twisterBytes))[100])

	used, gone := &value{content: drawn(1, twisterBytes)}, &value{content: drawn(2, twisterBytes)}
	state := seedTwister(used.content)
	for range 5 {
		state.advance()
	}
	memory := append(must(binary.Append(make([]byte, 20), binary.LittleEndian, state[:])), make([]byte, 20)...)
	s := testScanner(memory)
	s.scan(memory, 0, "")
	s.findTwisters([]*value{used, gone})
	assert.True(t, used.inUse)
	assert.False(t, gone.inUse)
	assert.Empty(t, s.runs)
}

func TestTokensInMemoryAreToldFromNames(t *testing.T) {
	s := testScanner(nil)
	for _, token := range []string{"0f3a9c1e5b7d2468", "9b2f41c7-0d3e-4a58-b6c1-7e92f0a4d385", "aB3x-k_9Qz2-Lm0pWq7RtY", "8372615409823741"} {
		assert.True(t, s.IsToken([]byte(token)), token)
	}
	for _, name := range []string{"/usr/lib/x86_64-linux-gnu/libc", "PyUnicode_FromString", "/proc/4711/task/4712/fd/3", "1800000000123456789"} {
		assert.False(t, s.IsToken([]byte(name)), name)
	}
}

func FuzzMemory(f *testing.F) {
	f.Add(drawn(1, 256))
	f.Add([]byte("1000-2000 rw-p 0 00:00 0 [heap]\nAnonymous: 4 kB\n7 (a) b) S 1"))
	f.Fuzz(func(t *testing.T, content []byte) {
		for _, region := range parseRegions(content) {
			assert.Less(t, region.start, region.end)
		}
		assert.LessOrEqual(t, len(parseStatus(content).name), len(content))
		numpyCaches(content, bytes.NewReader(content))
		freeBlocks(append(bytes.Clone(content), emptyPage[:]...)[:pageSize], pageSize, pageSize)
		s := testScanner(append(make([]byte, pageSize), content...))
		s.main = extent{pageSize, pageSize + uint64(len(content))}
		s.scan(bytes.Clone(content), pageSize, "")
		for _, found := range s.runs {
			assert.GreaterOrEqual(t, len(s.digestRun(found).Words), 2)
		}
	})
}

func TestAShrunkReportExpandsToWhatItWas(t *testing.T) {
	report := func(last uint32) Report {
		memory := Memory{Stretches: []Stretch{{Address: 8, Words: []uint32{1, 2}}, {Address: 64, Words: []uint32{3, last}}}}
		return Report{
			Processes: []Process{{Memory: memory}, {Memory: memory}},
			Files:     []File{{Name: "same", Fields: []scan.Field{{Digest: 1}}}, {Name: "changed", Fields: []scan.Field{{Digest: scan.Digest(last)}}}},
		}
	}
	source, want := report(4), report(5)
	got := want.Shrink(source)
	assert.Len(t, got.stretches(), 1)
	assert.Empty(t, got.Files[0].Fields)
	require.NoError(t, got.Expand(source))
	assert.Equal(t, want.Files, got.Files)
	for i := range want.Processes {
		assert.ElementsMatch(t, want.Processes[i].Memory.Stretches, got.Processes[i].Memory.Stretches)
	}
	got = want.Shrink(source)
	assert.Error(t, got.Expand(Report{}))
}

func TestPythonsHashesAndPaddingAreNoState(t *testing.T) {
	memory := make([]byte, 64)
	memory[16] = 5
	for what, c := range map[string]struct {
		address uint64
		words   []uint64
		litter  bool
	}{
		"the digits of an int":     {24, []uint64{0x3aabbc9a1acbccfd, 0x2eb9617237e4659f}, false},
		"16 bytes":                 {32, []uint64{0x94097708b591f521, 0xc4ad1387bfa266be}, false},
		"a str's hash and flags":   {24, []uint64{0x2a0e5849315cb09d, 0x3e90d8a39bdd77e5}, true},
		"a hash before old bytes":  {40, []uint64{0x2d7114461779457f, 0x2eb9617237e4659f}, true},
		"a part of a co_linetable": {32, []uint64{0x088c0a08dd448037, 0xc4ad1387bfa266be}, true},
	} {
		assert.Equal(t, c.litter, testScanner(memory).isPythonLitter(run{Stretch{Address: c.address}, c.words}), what)
	}
}
