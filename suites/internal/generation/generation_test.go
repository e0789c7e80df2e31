package generation

import (
	"crypto/rand"
	"encoding/binary"
	"math"
	"math/big"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/clonecheck/clonecheck/guestagent/probe"
	"github.com/clonecheck/clonecheck/guestagent/protocol"
)

func sample(edit func(n uint64, id []byte)) []protocol.Generation {
	ids := make([]protocol.Generation, sampledIDs)
	for n := range ids {
		_, _ = rand.Read(ids[n][:])
		edit(uint64(n), ids[n][:])
	}
	return ids
}

func TestFixedBitsTellRandomIDsFromOthers(t *testing.T) {
	for range 10000 {
		uuids := sample(func(_ uint64, id []byte) { id[6], id[8] = id[6]&0x0f|0x40, id[8]&0x3f|0x80 })
		assert.LessOrEqual(t, fixedBits(uuids), mostFixedBits)
	}
	const now, hour = 1_800_000_000_000_000_000, 3_600_000_000_000
	for name, edit := range map[string]func(uint64, []byte){
		"a counter":      func(n uint64, id []byte) { copy(id, binary.BigEndian.AppendUint64(make([]byte, 8), n)) },
		"64 random bits": func(_ uint64, id []byte) { clear(id[8:]) },
		"a time, twice": func(n uint64, id []byte) {
			binary.LittleEndian.PutUint64(id, now+n*(hour/7+12345))
			copy(id[8:], id)
		},
	} {
		assert.Greater(t, fixedBits(sample(edit)), mostFixedBits, name)
	}
}

func TestTheStatedRateOfFalseAccusation(t *testing.T) {
	const free, fixed = 122, 6
	same, rate := math.Pow(2, 1-sampledIDs), 0.0
	for k := int64(mostFixedBits + 1 - fixed); k <= free; k++ {
		ways, _ := new(big.Int).Binomial(free, k).Float64()
		rate += ways * math.Pow(same, float64(k)) * math.Pow(1-same, float64(free-k))
	}
	assert.Less(t, rate, 1e-13)
}

func TestSharedDrawsLeaveOutThoseFromBeforeTheBoundary(t *testing.T) {
	early := probe.Draw{Counter: 1, Value: 10}
	first := []probe.Draw{early, {Counter: 5, Value: 11}, {Counter: 6, Value: 12}}
	assert.Zero(t, sharedDraws(first, []probe.Draw{early, {Counter: 7, Value: 99}}))
	// Another reader in the kernel may take a value from one clone.
	assert.Equal(t, 1, sharedDraws(first, []probe.Draw{early, {Counter: 7, Value: 12}}))
}
