package kernel

import (
	"bytes"
	"debug/elf"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/clonecheck/clonecheck/internal/arch"
	"github.com/clonecheck/clonecheck/internal/decompress"
	"github.com/clonecheck/clonecheck/internal/lazy"
)

// Modules returns the module files that give the kernel those drivers, each after the ones that it
// depends on. It fails if a driver is known to be missing; a kernel that says nothing of itself is
// taken on trust.
func (k *Kernel) Modules(needs ...Driver) ([]string, error) {
	config := k.config()
	tree := &moduleTree{dir: k.moduleDir(), visited: map[string]bool{}}
	var missing []string
	for _, driver := range needs {
		setting := config[driver.Option]
		if setting == "y" || driver.Only != "" && driver.Only != arch.OrNative(k.Architecture) {
			continue
		}
		tree.index()
		name := moduleName(driver.Module)
		switch {
		case tree.files[name] != "" && (config == nil || setting == "m"):
			if err := tree.add(name); err != nil {
				return nil, err
			}
		case driver.Optional:
		case setting == "m" && name != "":
			return nil, fmt.Errorf("the kernel %s has CONFIG_%s as the module %s, which is needed for %s but is not in %s; "+
				"install this kernel's modules there, or %s", k.Image, driver.Option, name, driver.Purpose, tree.dir, otherKernel(k.Architecture))
		case config != nil, name != "" && tree.builtin != nil && !tree.builtin[name]:
			missing = append(missing, fmt.Sprintf("CONFIG_%s (needed for %s)", driver.Option, driver.Purpose))
		}
	}
	if len(missing) > 0 {
		return nil, fmt.Errorf("the kernel %s lacks %s; %s", k.Image, strings.Join(missing, ", "), otherKernel(k.Architecture))
	}
	return tree.order, nil
}

// dir is the folder that the image really lies in: /vmlinuz is usually a link.
func (k *Kernel) dir() string {
	if image, err := filepath.EvalSymlinks(k.Image); err == nil {
		return filepath.Dir(image)
	}
	return filepath.Dir(k.Image)
}

func (k *Kernel) moduleDir() string {
	beside := k.dir()
	if filepath.Base(beside) == k.Release && exists(filepath.Join(beside, "modules.builtin")) {
		return beside
	}
	for _, root := range []string{filepath.Dir(beside), filepath.Join(filepath.Dir(beside), "usr"), beside} {
		if dir := filepath.Join(root, "lib", "modules", k.Release); exists(dir) {
			return dir
		}
	}
	return filepath.Join("/lib/modules", k.Release)
}

// moduleTree is one kernel's lib/modules/RELEASE. Its maps go by module name.
type moduleTree struct {
	dir     string
	files   map[string]string
	depends map[string][]string // from modules.dep, which a package has only once it is installed
	builtin map[string]bool     // nil if unknown
	visited map[string]bool
	order   []string
}

var moduleFile = lazy.Regexp(`\.ko(\.(xz|zst|gz))?$`)

// moduleName turns a file's path into the name that the kernel knows it by.
func moduleName(path string) string {
	base := path[strings.LastIndexByte(path, '/')+1:]
	return strings.ReplaceAll(moduleFile().ReplaceAllString(base, ""), "-", "_")
}

// index reads the tree once. What cannot be read counts as absent, which Modules reports.
func (t *moduleTree) index() {
	if t.files != nil {
		return
	}
	t.files, t.depends = map[string]string{}, map[string][]string{}
	if text, err := os.ReadFile(filepath.Join(t.dir, "modules.builtin")); err == nil {
		t.builtin = map[string]bool{}
		for path := range strings.FieldsSeq(string(text)) {
			t.builtin[moduleName(path)] = true
		}
	}
	_ = filepath.WalkDir(t.dir+"/", func(path string, _ fs.DirEntry, _ error) error {
		if moduleFile().MatchString(path) {
			t.files[moduleName(path)] = path
		}
		return nil
	})
	text, _ := os.ReadFile(filepath.Join(t.dir, "modules.dep"))
	for line := range strings.Lines(string(text)) {
		if path, others, ok := strings.Cut(line, ":"); ok {
			t.depends[moduleName(path)] = strings.Fields(others)
			// Where two files have one name, depmod has chosen between them.
			if file := filepath.Join(t.dir, path); exists(file) {
				t.files[moduleName(path)] = file
			}
		}
	}
}

func (t *moduleTree) add(name string) error {
	if t.visited[name] || t.builtin[name] {
		return nil
	}
	t.visited[name] = true
	file := t.files[name]
	if file == "" {
		return fmt.Errorf("the module %s, which another depends on, is not in %s; install all of this kernel's modules", name, t.dir)
	}
	depends, known := t.depends[name]
	if !known {
		data, err := decompress.Module(file)
		if err != nil {
			return err
		}
		if depends, err = modinfoDepends(data); err != nil {
			return fmt.Errorf("the kernel module %s is damaged (%w); install the kernel again", file, err)
		}
	}
	for _, other := range depends {
		if err := t.add(moduleName(other)); err != nil {
			return err
		}
	}
	t.order = append(t.order, file)
	return nil
}

func modinfoDepends(module []byte) ([]string, error) {
	file, err := elf.NewFile(bytes.NewReader(module))
	if err != nil {
		return nil, err
	}
	section := file.Section(".modinfo")
	if section == nil {
		return nil, nil
	}
	info, err := section.Data()
	if err != nil {
		return nil, err
	}
	for field := range strings.SplitSeq(string(info), "\x00") {
		if names, ok := strings.CutPrefix(field, "depends="); ok && names != "" {
			return strings.Split(names, ","), nil
		}
	}
	return nil, nil
}
