package bench

import (
	"math"
	"slices"
)

// Ratio is the first target's time to restore, as a multiple of another's in the same round.
type Ratio struct {
	P50 float64 `json:"p50"`
	// Low and High hold the true median with a confidence of 95%. Fewer than 6 rounds give neither.
	Low    float64 `json:"low,omitempty"`
	High   float64 `json:"high,omitempty"`
	Rounds int     `json:"rounds"`
}

// RestoreRatio pairs the restores of two targets that took turns. It is nil if they share no round.
func RestoreRatio(first, other Sheet) *Ratio {
	ours, theirs := first.values(restoreTime), other.values(restoreTime)
	ratios := make([]float64, min(len(ours), len(theirs)))
	if len(ratios) == 0 {
		return nil
	}
	for i := range ratios {
		ratios[i] = ours[i] / theirs[i]
	}
	slices.Sort(ratios)
	ratio := &Ratio{P50: round(percentile(ratios, 50)), Rounds: len(ratios)}
	if rank := intervalRank(len(ratios)); rank > 0 {
		ratio.Low, ratio.High = round(ratios[rank-1]), round(ratios[len(ratios)-rank])
	}
	return ratio
}

// intervalRank returns the rank, from either end, of the samples that bound the median's interval. Each sample lies below
// the median as often as a coin shows heads, so this assumes nothing of their distribution.
func intervalRank(samples int) (rank int) {
	chance := math.Pow(0.5, float64(samples))
	for tail := chance; tail <= 0.025; tail += chance {
		rank++
		chance *= float64(samples-rank+1) / float64(rank)
	}
	return rank
}
