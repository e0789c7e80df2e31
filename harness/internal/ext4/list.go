package ext4

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/clonecheck/clonecheck/initramfs/filetree"
)

const rootInode = 2

// entry is a name in a folder.
type entry struct {
	name  string
	inode uint32
	node  *filetree.Node
}

type lister struct {
	*Image
	files *filetree.Tree
	nodes map[uint32]*filetree.Node
	// next has the entries to ask about, by their absolute names. inline has the files whose contents lie in their inodes.
	next, inline []entry
}

// List adds the image's files to a tree, without their times and extended attributes. Their contents stay in the image.
func (i *Image) List(ctx context.Context, files *filetree.Tree) error {
	root := entry{inode: rootInode, node: files.Stat("/")}
	l := &lister{Image: i, files: files, nodes: map[uint32]*filetree.Node{rootInode: root.node}, next: []entry{root}}
	// Each round goes one folder deeper.
	for len(l.next)+len(l.inline) > 0 {
		s, err := openSession(ctx, filepath.Dir(i.Path))
		if err != nil {
			return err
		}
		asked, inline := l.next, l.inline
		l.next, l.inline = nil, nil
		for _, e := range asked {
			s.send(about(e, l.ask(e)))
		}
		for _, e := range inline {
			s.send(about(e, l.dump(e)))
		}
		if err := s.close(); err != nil {
			return err
		}
	}
	return nil
}

func about(e entry, r request) request {
	answered := r.answered
	r.answered = func(answer []byte) error {
		if err := answered(answer); err != nil {
			return fmt.Errorf("at %.200q: %w", "/"+strings.TrimPrefix(e.name, "/"), err)
		}
		return nil
	}
	return r
}

func (l *lister) ask(e entry) request {
	if e.node.Is(unix.S_IFDIR) {
		return request{
			line:     fmt.Sprintf("ls -p <%d>", e.inode),
			complete: endsAnEntry,
			answered: func(answer []byte) error { return l.addEntries(e.name, answer) },
		}
	}
	size := e.node.Size()
	return request{
		line: fmt.Sprintf("stat <%d>", e.inode),
		complete: func(answer []byte) bool {
			_, rest, found := bytes.Cut(answer, []byte(linkHeading))
			return !found || int64(len(rest)) > size
		},
		answered: func(answer []byte) error { return l.locate(e, answer) },
	}
}

// fieldsOfEntry are those of "/INODE/MODE/UID/GID/NAME/SIZE/". No name has a slash.
const fieldsOfEntry = 7

func endsAnEntry(answer []byte) bool {
	return !bytes.HasPrefix(answer, []byte("/")) || bytes.Count(answer, []byte("/"))%fieldsOfEntry == 0
}

// parseEntries takes the answer to "ls -p".
func parseEntries(answer []byte) (entries []entry, _ error) {
	for rest := string(answer); rest != "\n"; {
		fields := strings.SplitN(rest, "/", fieldsOfEntry+1)
		if len(fields) <= fieldsOfEntry || fields[0] != "" || !strings.HasPrefix(fields[fieldsOfEntry], "\n") {
			return nil, damaged(rest)
		}
		var bad error
		number := func(field, base int) int64 {
			// An owner is printed with a sign, and a folder has no size.
			value, err := strconv.ParseInt(cmp.Or(fields[field], "0"), base, 64)
			bad = errors.Join(bad, err)
			return value
		}
		e := entry{name: fields[5], inode: uint32(number(1, 10)), node: &filetree.Node{
			Mode: uint32(number(2, 8)), UID: uint32(number(3, 10)), GID: uint32(number(4, 10)), OnHost: filetree.Extent{Size: number(6, 10)},
		}}
		if bad != nil || e.node.Size() < 0 || e.inode != 0 && (e.name == "" || e.node.Mode&unix.S_IFMT == 0) {
			return nil, damaged(rest)
		}
		if rest = fields[fieldsOfEntry][1:]; e.inode != 0 && e.name != "." && e.name != ".." {
			entries = append(entries, e)
		}
	}
	return entries, nil
}

func damaged(answer string) error {
	return fmt.Errorf("it is damaged or encrypted; check a copy with e2fsck (debugfs says: %s)", oneLine([]byte(answer)))
}

func (l *lister) addEntries(folder string, answer []byte) error {
	entries, err := parseEntries(answer)
	if err != nil {
		return err
	}
	for _, e := range entries {
		e.name = folder + "/" + e.name
		switch known := l.nodes[e.inode]; {
		case known.Is(unix.S_IFDIR):
			return fmt.Errorf("it is damaged: the folder %.200q has another name too", e.name)
		case known != nil:
			e.node = known
		default:
			if l.nodes[e.inode] = e.node; e.node.Is(unix.S_IFDIR) || e.node.Size() > 0 {
				l.next = append(l.next, e)
			}
		}
		if err := l.files.Add(e.name, e.node); err != nil {
			return err
		}
	}
	return nil
}

// The last parts of an answer to "stat".
const (
	linkHeading   = "\nFast link dest: \""
	inlineHeading = "\nSize of inline data: "
)

// locate takes the answer to "stat".
func (l *lister) locate(e entry, answer []byte) (err error) {
	n, size := e.node, e.node.Size()
	if _, target, found := bytes.Cut(answer, []byte(linkHeading)); found && int64(len(target)) > size {
		n.Data, n.OnHost = bytes.Clone(target[:size]), filetree.Extent{}
		return nil
	}
	if bytes.Contains(answer, []byte(inlineHeading)) {
		l.inline = append(l.inline, e)
		return nil
	}
	n.OnHost.Path = l.Path
	if n.Runs, err = parseRuns(string(answer), l.blockSize, l.Bytes); err != nil {
		return err
	}
	if len(n.Runs) == 1 && n.Runs[0].At == 0 && n.Runs[0].Size >= size {
		n.OnHost.Offset, n.Runs = n.Runs[0].Offset, nil
	}
	if !n.Is(unix.S_IFLNK) {
		return nil
	}
	return n.Read(func(target *io.SectionReader) error {
		n.Data, err = io.ReadAll(io.LimitReader(target, l.blockSize))
		n.OnHost, n.Runs = filetree.Extent{}, nil
		return err
	})
}

// parseRuns reads a list such as "(0-11):100-111, (IND):112, (12[u]):113" in the answer to "stat". Its result is not nil.
func parseRuns(answer string, blockSize, imageBytes int64) ([]filetree.Run, error) {
	_, list, found := strings.Cut(answer, "\nEXTENTS:\n")
	if !found {
		_, list, found = strings.Cut(answer, "\nBLOCKS:\n")
	}
	if !found || !strings.HasPrefix(answer, "Inode: ") {
		return nil, damaged(answer)
	}
	list, _, _ = strings.Cut(list, "\n")
	runs, end := []filetree.Run{}, uint64(0)
	for item := range strings.FieldsFuncSeq(list, func(r rune) bool { return r == ',' || r == ' ' }) {
		logical, physical, _ := strings.Cut(strings.TrimPrefix(item, "("), "):")
		// These are blocks of the map itself, and blocks that were reserved and never written.
		if strings.HasPrefix(logical, "ETB") || strings.HasSuffix(logical, "IND") || strings.HasSuffix(logical, "[u]") {
			continue
		}
		first, last, err := parseRange(logical, 32)
		start, _, startErr := parseRange(physical, 48)
		if err != nil || startErr != nil || first < end || last < first || start+last-first >= uint64(imageBytes/blockSize) {
			return nil, damaged(item)
		}
		end = last + 1
		runs = append(runs, filetree.Run{At: int64(first) * blockSize, Offset: int64(start) * blockSize, Size: int64(end-first) * blockSize})
	}
	return runs, nil
}

func parseRange(text string, bits int) (first, last uint64, err error) {
	from, to, isRange := strings.Cut(text, "-")
	if first, err = strconv.ParseUint(from, 10, bits); err != nil || !isRange {
		return first, first, err
	}
	last, err = strconv.ParseUint(to, 10, bits)
	return first, last, err
}

// dump goes through a file, since "cat" would mix the contents with the answers.
func (l *lister) dump(e entry) request {
	name := fmt.Sprint("inline-", e.inode)
	return request{line: fmt.Sprintf("dump <%d> %s", e.inode, name), answered: func(answer []byte) error {
		path := filepath.Join(filepath.Dir(l.Path), name)
		data, err := os.ReadFile(path)
		e.node.Data, e.node.OnHost = bytes.Clone(data[:min(int64(len(data)), e.node.Size())]), filetree.Extent{}
		return errors.Join(complaint(answer), err, os.Remove(path))
	}}
}
