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

func round(value float64) float64 { return math.Round(value*100) / 100 }

// Sample is one value of a measure.
type Sample struct {
	Name, Unit string
	Value      float64
}

// Sheet is samples in the order in which they were taken.
type Sheet []Sample

func (s *Sheet) add(name, unit string, value float64) { *s = append(*s, Sample{name, unit, value}) }

func (s *Sheet) addTime(name string, d time.Duration) { s.add(name, "ms", d.Seconds()*1000) }

func (s *Sheet) addBytes(name string, bytes float64) { s.add(name, "MiB", bytes/(1<<20)) }

func (s Sheet) values(name string) (values []float64) {
	for _, sample := range s {
		if sample.Name == name {
			values = append(values, sample.Value)
		}
	}
	return values
}

// Figures keeps the measures in the order in which they first came.
func (s Sheet) Figures() (figures []Figure) {
	for _, sample := range s {
		if !slices.ContainsFunc(figures, func(f Figure) bool { return f.Name == sample.Name }) {
			values := s.values(sample.Name)
			figures = append(figures, Figure{sample.Name, sample.Unit, round(percentile(values, 50)), round(percentile(values, 99)), len(values)})
		}
	}
	return figures
}
