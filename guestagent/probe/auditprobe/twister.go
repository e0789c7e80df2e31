package auditprobe

import "encoding/binary"

const twisterWords, twisterBytes = 624, 624 * 4

// twister is the state of MT19937. Python's random seeds one with a draw of its size, which then leaves memory.
// https://doi.org/10.1145/272991.272995
type twister [twisterWords]uint32

// seedTwister is the seeding from an array that the authors gave in 2002, for a key as long as the state.
func seedTwister(key []byte) *twister {
	var state twister
	spread := func(i int) uint32 { return state[i-1] ^ state[i-1]>>30 }
	state[0] = 19650218
	for i := 1; i < twisterWords; i++ {
		state[i] = 1812433253*spread(i) + uint32(i)
	}
	for step := range 2*twisterWords - 1 {
		i := 1 + step%(twisterWords-1)
		if step < twisterWords {
			state[i] = (state[i] ^ spread(i)*1664525) + binary.LittleEndian.Uint32(key[4*step:]) + uint32(step)
		} else {
			state[i] = (state[i] ^ spread(i)*1566083941) - uint32(i)
		}
		if i == twisterWords-1 {
			state[0] = state[i]
		}
	}
	state[0] = 1 << 31
	return &state
}

// advance makes the next 624 values.
func (s *twister) advance() {
	for i := range s {
		joined := s[i]&(1<<31) | s[(i+1)%twisterWords]&^(1<<31)
		s[i] = s[(i+397)%twisterWords] ^ joined>>1 ^ (joined&1)*0x9908b0df
	}
}

// marks returns pairs of words from the middle of the state, at either alignment.
func (s *twister) marks() (marks [4]uint64) {
	for i, at := range []int{100, 101, 500, 501} {
		marks[i] = uint64(s[at]) | uint64(s[at+1])<<32
	}
	return marks
}
