// Package whole has a statement, so that its tests have something to cover.
package whole

func double(n int) int { return 2 * n }
