package audit

import (
	"context"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/clonecheck/clonecheck/initramfs/filetree"
	"github.com/clonecheck/clonecheck/internal/scan"
)

// maxKeys bounds the files with keys and credentials, which keeps a reading's plan within one message.
const maxKeys = 2000

// BuiltIn is what FindKeys has found in the image.
type BuiltIn struct {
	Keys, SampleKeys, LargeFiles Names
	// Credentials are in files that no package owns. UnreadCredentials are those for which a reading has no room.
	Credentials, UnreadCredentials Names
}

// FindKeys lists the image's private keys and credentials. The guest would be slow to read every file.
func (p *Plan) FindKeys(ctx context.Context, files *filetree.Tree) error {
	var keys, credentials, manifests []string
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
			for _, name := range names {
				if scan.Credentials(name, scan.IsPrivate(files.Stat(name).Mode), content[:n]) != nil {
					credentials = append(credentials, name)
				}
			}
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
	p.keepCredentials(credentials, scan.Owned(files, manifests, credentials))
	return err
}

// keepCredentials drops those of packages. A package's file in /etc is there to be edited, so it counts as the user's.
func (b *BuiltIn) keepCredentials(names []string, owned map[string]string) {
	names = slices.DeleteFunc(names, func(name string) bool { return owned[name] != "" && !strings.HasPrefix(name, "/etc/") })
	slices.Sort(names)
	// Samples are the first to go without a reading.
	samples := slices.DeleteFunc(slices.Clone(names), func(name string) bool { return !scan.IsSample(name) })
	names = append(slices.DeleteFunc(names, scan.IsSample), samples...)
	room := min(len(names), maxKeys-len(b.Keys)-len(b.SampleKeys))
	b.Credentials, b.UnreadCredentials = names[:room], names[room:]
}
