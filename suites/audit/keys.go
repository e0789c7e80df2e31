package audit

import (
	"context"
	"fmt"
	"io"
	"slices"

	"github.com/clonecheck/clonecheck/initramfs/filetree"
	"github.com/clonecheck/clonecheck/internal/scan"
)

// maxKeys keeps a reading's plan within one message.
const maxKeys = 2000

// BuiltIn is what FindKeys has found in the image.
type BuiltIn struct {
	Keys, SampleKeys, LargeFiles Names
}

// FindKeys lists the image's private keys. The guest would be slow to read every file.
func (p *Plan) FindKeys(ctx context.Context, files *filetree.Tree) error {
	var keys, manifests []string
	content := make([]byte, scan.MaxKeyFile)
	err := files.EachFile(func(names []string, file *io.SectionReader) error {
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		for _, name := range names {
			if scan.IsManifest(name) {
				manifests = append(manifests, name)
			}
		}
		magic := content[:len(scan.ProgramMagic)]
		if n, _ := file.ReadAt(magic, 0); string(magic[:n]) == scan.ProgramMagic {
			return nil
		}
		if file.Size() > scan.MaxKeyFile {
			p.LargeFiles = append(p.LargeFiles, names...)
		}
		n, err := io.ReadFull(file, content[:min(file.Size(), scan.MaxKeyFile)])
		switch {
		case err != nil:
			return fmt.Errorf("reading %s: %w", names[0], err)
		case scan.Keys(content[:n]) == nil:
		case len(keys)+len(names) > maxKeys:
			return fmt.Errorf("the image has private keys in more than %d files, such as %s", maxKeys, names[0])
		default:
			keys = append(keys, names...)
		}
		return nil
	})
	slices.Sort(keys)
	samples := scan.FindSamples(files, manifests, keys)
	for _, name := range keys {
		if samples[name] {
			p.SampleKeys = append(p.SampleKeys, name)
		} else {
			p.Keys = append(p.Keys, name)
		}
	}
	return err
}
