package auditprobe

import (
	"cmp"
	"debug/elf"
	"encoding/binary"
	"io"
	"iter"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/prometheus/procfs"

	"github.com/clonecheck/clonecheck/internal/lazy"
)

// pythonLayout has the offsets that lead from _PyRuntime to the code of each frame, in a 64-bit CPython with a GIL. They
// are from offsetof on each version's headers, which stay the same within a minor version.
type pythonLayout struct {
	// interpreters is in _PyRuntimeState, threads in PyInterpreterState, and pthread is thread_id of PyThreadState.
	interpreters, threads, pthread uint64
	// frame leads from PyThreadState to its innermost frame.
	frame []uint64
	// previous and code are in a frame, and file is co_filename, which co_name follows.
	previous, code, file uint64
	// ascii and compact are the sizes of PyASCIIObject and PyCompactUnicodeObject.
	ascii, compact uint64
}

// pythonLayouts is keyed by the minor version.
var pythonLayouts = map[int]pythonLayout{
	7:  {24, 8, 176, []uint64{24}, 24, 32, 96, 48, 72},
	8:  {32, 8, 176, []uint64{24}, 24, 32, 104, 48, 72},
	9:  {32, 8, 176, []uint64{24}, 24, 32, 104, 48, 72},
	10: {32, 8, 176, []uint64{24}, 24, 32, 104, 48, 72},
	11: {40, 16, 152, []uint64{56, 8}, 48, 32, 112, 48, 72},
	12: {40, 72, 136, []uint64{56, 0}, 8, 0, 112, 40, 56},
	13: {632, 7344, 152, []uint64{72}, 8, 0, 112, 40, 56},
	14: {808, 7344, 152, []uint64{72}, 8, 0, 112, 40, 56},
	15: {936, 7336, 176, []uint64{72}, 8, 0, 112, 40, 56},
}

// interpreter has the symbols of a file that holds CPython, as offsets from the start of its first mapping.
type interpreter struct {
	pythonLayout
	runtime, codeType uint64
}

var (
	// interpreters has an *interpreter, or a nil one, for the device and the inode of each file that was looked at.
	interpreters  sync.Map
	pythonVersion = lazy.Regexp(`python3\.(\d+)`)
)

func readInterpreter(file, name string) *interpreter {
	program, err := elf.Open(file)
	if err != nil {
		return nil
	}
	defer program.Close()
	first := slices.IndexFunc(program.Progs, func(p *elf.Prog) bool { return p.Type == elf.PT_LOAD })
	symbols, _ := program.DynamicSymbols() // A static program has none.
	if first < 0 {
		return nil
	}
	var found interpreter
	var minor int
	if version := pythonVersion().FindStringSubmatch(name); version != nil {
		minor, _ = strconv.Atoi(version[1])
	}
	for _, symbol := range symbols {
		if symbol.Section == elf.SHN_UNDEF || int(symbol.Section) >= len(program.Sections) {
			continue
		}
		switch offset := symbol.Value - program.Progs[first].Vaddr&^(pageSize-1); symbol.Name {
		case "_PyRuntime":
			found.runtime = offset
		case "PyCode_Type":
			found.codeType = offset
		case "Py_Version":
			// From 3.11 on, a copy that is named just python tells its version so.
			var version [4]byte
			section := program.Sections[symbol.Section]
			if _, err := section.ReadAt(version[:], int64(symbol.Value-section.Addr)); err == nil {
				minor = int(version[2])
			}
		}
	}
	if found.pythonLayout = pythonLayouts[minor]; found.runtime == 0 || found.codeType == 0 || found.frame == nil {
		return nil
	}
	return &found
}

// pythonFrame is the file and the name of a function that is running.
type pythonFrame struct{ file, function string }

// pythonFrames yields those of a thread in a system call, innermost first. It yields none unless that runs a known CPython.
func (t thread) pythonFrames(maps []*procfs.ProcMap) iter.Seq[pythonFrame] {
	return func(yield func(pythonFrame) bool) {
		for _, m := range maps {
			if m.Offset != 0 || !IsPython(path.Base(m.Pathname)) {
				continue
			}
			known, ok := interpreters.Load(fileID{m.Dev, m.Inode})
			if !ok {
				known = readInterpreter(mapFile(t, m), path.Base(m.Pathname))
				interpreters.Store(fileID{m.Dev, m.Inode}, known)
			}
			if python := known.(*interpreter); python != nil {
				if memory, err := os.Open(t.file("mem")); err == nil {
					python.walk(peeker{memory}, uint64(m.StartAddr), t, yield)
					memory.Close()
				}
				return
			}
		}
	}
}

// IsPython knows the name of CPython's program or library.
func IsPython(file string) bool { return strings.HasPrefix(strings.TrimPrefix(file, "lib"), "python") }

// peeker reads a process's memory, in which what is not mapped reads as zeros.
type peeker struct{ memory io.ReaderAt }

func (p peeker) bytes(address, size uint64) []byte {
	content := make([]byte, size)
	_, _ = p.memory.ReadAt(content, int64(address)) // Zeros end each walk.
	return content
}

func (p peeker) word(address uint64) uint64 { return binary.LittleEndian.Uint64(p.bytes(address, 8)) }

// walk trusts no pointer: each loop is bounded, and a frame counts only if its code has the type of code.
func (i *interpreter) walk(p peeker, base uint64, of thread, yield func(pythonFrame) bool) {
	// next is in PyThreadState, and objectType in PyObject.
	const next, objectType, mostThreads, mostFrames = 8, 8, 1024, 256
	var frame uint64
	state := p.word(p.word(base+i.runtime+i.interpreters) + i.threads)
	for n := 0; state != 0 && frame == 0 && n < mostThreads; n++ {
		pthread, following := p.word(state+i.pthread), p.word(state+next)
		// In another PID namespace the IDs are not ours, which does not matter if there is only one thread.
		if n == 0 && following == 0 || uint32(p.word(pthread+glibcTID)) == uint32(of) || uint32(p.word(pthread+muslTID)) == uint32(of) {
			frame = state
			for _, offset := range i.frame {
				frame = p.word(frame + offset)
			}
		}
		state = following
	}
	for n := 0; frame != 0 && n < mostFrames; n, frame = n+1, p.word(frame+i.previous) {
		// From 3.14 on, the low bits are tags.
		code := p.word(frame+i.code) &^ 3
		if p.word(code+objectType) == base+i.codeType && !yield(pythonFrame{i.text(p, p.word(code+i.file)), i.text(p, p.word(code+i.file+8))}) {
			return
		}
	}
}

// text reads a compact str. https://peps.python.org/pep-0393/
func (i *interpreter) text(p peeker, address uint64) string {
	const lengthAt, stateAt, isASCII, longest = 16, 32, 1 << 6, 512
	head := p.bytes(address, stateAt+1)
	length, width := min(binary.LittleEndian.Uint64(head[lengthAt:]), longest), uint64(head[stateAt]>>2&7)
	if head[stateAt]&isASCII != 0 {
		return string(p.bytes(address+i.ascii, length))
	}
	var text []rune
	for content := p.bytes(address+i.compact, length*width); len(content) > 0; content = content[width:] {
		var character [8]byte
		copy(character[:], content[:width])
		text = append(text, rune(binary.LittleEndian.Uint32(character[:])))
	}
	return string(text)
}

// NumpyRandom is the module of numpy's generators.
const NumpyRandom = "numpy.random"

var libraryFile = lazy.Regexp(`^<frozen ([\w.]+)>$|^.*/(?:site|dist)-packages/(.+?)(?:/__init__)?\.py$|^.*/lib(?:64)?/python3\.\d+/(.+?)(?:/__init__)?\.py$`)

// pythonModules names the module that made a call, and the innermost file of the user's own that led to it. Such a file
// is named by its path. InNumpy is asked only about a draw that may be numpy's.
func pythonModules(frames iter.Seq[pythonFrame], inNumpy func() bool) (module, from string) {
	var innermost string
	for frame := range frames {
		var name string
		if parts := libraryFile().FindStringSubmatch(frame.file); parts != nil {
			name = strings.ReplaceAll(parts[1]+parts[2]+parts[3], "/", ".")
		}
		// numpy.random is compiled, so it has no frames. It seeds each generator with SystemRandom.getrandbits.
		if innermost == "" && name == "random" && frame.function == "getrandbits" && inNumpy() {
			module = NumpyRandom
		}
		innermost = cmp.Or(innermost, name)
		switch {
		case strings.HasPrefix(name, "importlib") || frame.file == "<shim>":
		case (name == "random" || name == "os") && frame.function != "<module>":
			// These draw for their callers.
		case name != "":
			module = cmp.Or(module, name)
		case module == "":
			return frame.file, ""
		default:
			return module, frame.file
		}
	}
	return cmp.Or(module, innermost), ""
}
