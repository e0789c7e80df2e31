package filetree

import (
	"cmp"
	"context"
	"fmt"
	"path"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// https://github.com/opencontainers/image-spec/blob/main/layer.md#whiteouts
const whiteoutPrefix, opaqueName = ".wh.", ".wh..wh..opq"

// removal is what a layer takes from those below it, at one path.
type removal struct {
	path  string
	depth int
	kind  removalKind
}

type removalKind int

const (
	// whiteout removes whatever is there.
	whiteout removalKind = iota
	// opaque leaves an empty folder, whatever is there.
	opaque
	// replaced removes a symbolic link, because the layer has a member of its name.
	replaced
)

// AddLayer applies a layer of a container image, as the OCI image specification says. Some builders leave out
// a layer's end blocks, so the caller must check its digest.
func (t *Tree) AddLayer(ctx context.Context, layer Tar) error {
	var members []member
	var removals []removal
	_, err := t.eachMember(ctx, layer, func(m member) error {
		r := removal{path: path.Clean("/" + m.name), kind: replaced}
		switch dir, name := path.Split(r.path); {
		case name == opaqueName:
			r.path, r.kind = path.Clean(dir), opaque
		case !strings.HasPrefix(name, whiteoutPrefix):
			members = append(members, m)
		case slices.Contains([]string{"", ".", ".."}, name[len(whiteoutPrefix):]):
			return fmt.Errorf("the whiteout %s names no file", name)
		default:
			r.path, r.kind = dir+name[len(whiteoutPrefix):], whiteout
		}
		r.depth = strings.Count(strings.TrimSuffix(r.path, "/"), "/")
		removals = append(removals, r)
		return nil
	})
	if err != nil {
		return err
	}
	// Whiteouts apply only to the layers below, wherever they stand in their own. Going from the top down, none is
	// reached through a link that this layer takes away.
	slices.SortStableFunc(removals, func(a, b removal) int { return cmp.Compare(a.depth, b.depth) })
	var emptied []string
	for _, r := range removals {
		at, _ := t.find(r.path, 0) // A path that cannot be followed has nothing to remove.
		switch n := at.node(); {
		case r.kind == opaque && n.Is(unix.S_IFDIR):
			n.children = nil
		case r.kind == opaque:
			at.remove()
			emptied = append(emptied, r.path)
		case r.kind == whiteout || n.Is(unix.S_IFLNK):
			at.remove()
		}
	}
	for _, m := range members {
		if err := t.addMember(m); err != nil {
			return fmt.Errorf("at %.200q: %w", m.name, err)
		}
	}
	// A layer need not list the folder that it makes opaque.
	for _, name := range emptied {
		if err := t.MakeFolder(name); err != nil {
			return fmt.Errorf("at %.200q: %w", name, err)
		}
	}
	return nil
}
