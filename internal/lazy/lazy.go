// Package lazy keeps work out of the program's start, which is part of each restore and of each guest's boot.
package lazy

import (
	"regexp"
	"sync"
)

// Regexp compiles a pattern when it is first used.
func Regexp(pattern string) func() *regexp.Regexp {
	return sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(pattern) })
}
