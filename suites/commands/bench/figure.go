package bench

import (
	"math"
	"slices"
	"time"
)

// Figure sums up the samples of one measure.
type Figure struct {
	Name    string  `json:"name"`
	Unit    string  `json:"unit"`
	P50     float64 `json:"p50"`
	P99     float64 `json:"p99"`
	Samples int     `json:"samples"`
}

// percentile is by nearest rank, so it is always a value that was measured.
func percentile(samples []float64, percent int) float64 {
	rank := (len(samples)*percent + 99) / 100
	return slices.Sorted(slices.Values(samples))[rank-1]
}

// sheet gathers samples, and keeps the measures in the order in which they first came.
type sheet struct {
	figures []Figure
	samples map[string][]float64
}

func (s *sheet) add(name, unit string, value float64) {
	if s.samples == nil {
		s.samples = map[string][]float64{}
	}
	if s.samples[name] == nil {
		s.figures = append(s.figures, Figure{Name: name, Unit: unit})
	}
	s.samples[name] = append(s.samples[name], value)
}

func (s *sheet) addTime(name string, d time.Duration) { s.add(name, "ms", d.Seconds()*1000) }

func (s *sheet) addBytes(name string, bytes float64) { s.add(name, "MiB", bytes/(1<<20)) }

func (s *sheet) sumUp() (figures []Figure) {
	round := func(value float64) float64 { return math.Round(value*100) / 100 }
	for _, figure := range s.figures {
		samples := s.samples[figure.Name]
		figure.P50, figure.P99, figure.Samples = round(percentile(samples, 50)), round(percentile(samples, 99)), len(samples)
		figures = append(figures, figure)
	}
	return figures
}
