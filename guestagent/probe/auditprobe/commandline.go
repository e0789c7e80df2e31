package auditprobe

import (
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"

	"github.com/clonecheck/clonecheck/internal/lazy"
	"github.com/clonecheck/clonecheck/internal/scan"
)

var (
	// option leaves out those with one dash and several letters, such as -psecret.
	option       = lazy.Regexp(`^(--[a-z][a-z0-9]{0,19}([-_.][a-z][a-z0-9]{0,19}){0,5}|-[A-Za-z]|-jar|-cp|--)$`)
	secretOption = lazy.Regexp(`(?i)^-.*(pass|pw|secret|token|key|auth|cred)`)
	pythonName   = lazy.Regexp(`^([a-z_][a-z0-9_.]*)(:[a-z_][a-z0-9_]*)?$`)
)

// commandLine shows what is known to be no secret: the program, the names of options, the files that exist, and a Python
// module. Each other argument is a "*", since a password may be any word. Stat looks a name up as the process would.
func commandLine(name string, arguments []string, stat func(string) (fs.FileInfo, error)) string {
	const mostWords = 24
	exists := func(file string) bool {
		_, err := stat(file)
		return err == nil && strings.ContainsAny(file, "/.") && len(file) <= 200
	}
	// A server may have written a title over its first argument.
	shown := []string{name}
	if len(arguments) > 0 && (exists(arguments[0]) || !strings.ContainsAny(arguments[0], " /") && strings.HasPrefix(arguments[0], name)) {
		shown[0] = scan.HideIDs(arguments[0])
	}
	for i := 1; i < min(len(arguments), mostWords); i++ {
		word, previous := arguments[i], arguments[i-1]
		label, value, assigns := strings.Cut(word, "=")
		module := pythonName().FindStringSubmatch(word)
		switch isValue := option().MatchString(previous) && secretOption().MatchString(previous); {
		case isValue && (!path.IsAbs(word) || !exists(word)):
			word = "*"
		case assigns && option().MatchString(label):
			if !path.IsAbs(value) || !exists(value) {
				word = label + "=*"
			}
		case option().MatchString(word), exists(word):
		case module != nil && previous == "-m" && IsPython(path.Base(arguments[0])) && !slices.ContainsFunc(arguments[1:i-1], isOperand):
		case module != nil && module[2] != "" && exists(strings.ReplaceAll(module[1], ".", "/")+".py"):
			// This is how a WSGI or ASGI server is told its application.
		default:
			word = "*"
		}
		shown = append(shown, scan.HideIDs(word))
	}
	if len(arguments) > mostWords {
		shown = append(shown, "…")
	}
	return strings.Join(shown, " ")
}

// isOperand knows an argument after which Python passes options on to a script or a module.
func isOperand(argument string) bool { return !strings.HasPrefix(argument, "-") }

// commandLine takes the arguments of the process's exec. One that has ended has its names looked up under PID 1.
func (p *task) commandLine() string {
	of, arguments := thread(p.pid), strings.TrimPrefix(p.command, "\x00")
	name := p.name
	if p.ended {
		of = 1
	} else if name = p.nameAt(of.status()); p.command == "" {
		now, _ := os.ReadFile(of.file("cmdline"))
		arguments = string(now)
	}
	return commandLine(name, strings.Split(strings.TrimRight(arguments, "\x00"), "\x00"), func(name string) (fs.FileInfo, error) {
		if path.IsAbs(name) {
			return os.Lstat(of.file("root" + name))
		}
		return os.Lstat(of.file("cwd/" + name))
	})
}
