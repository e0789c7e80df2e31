package external_test

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/clonecheck/clonecheck/harness/internal/targets/external"
)

// fakeVMM is a VMM that runs no guest. It behaves the same whichever API it is spoken to in, unless it "works".
func fakeVMM(behaviour string) error {
	listener, err := net.Listen("unix", external.ControlSocket)
	if err != nil {
		return err
	}
	if behaviour == "works" {
		return http.Serve(listener, http.HandlerFunc(answerWell))
	}
	conn, err := listener.Accept()
	if err != nil {
		return err
	}
	request, _ := bufio.NewReader(conn).ReadString('\n')
	speaksQMP := strings.HasPrefix(request, "{")
	repeat := func(to io.Writer, text string) {
		chunk := bytes.Repeat([]byte(text), 1<<10)
		for {
			if _, err := to.Write(chunk); err != nil {
				return
			}
		}
	}
	switch {
	case behaviour == "crashes":
		return errors.New("assertion failed")
	case behaviour == "answers nonsense":
		fmt.Fprint(conn, "PONG\r\n\r\n")
	case behaviour == "floods its socket":
		repeat(conn, "0123456789")
	case behaviour == "floods its logs":
		go repeat(os.Stderr, "a warning\n")
		repeat(os.Stdout, "a console line\n")
	case behaviour == "chatters" && speaksQMP:
		repeat(conn, `{"event":"RTC_CHANGE"}`+"\n")
	case behaviour == "chatters":
		fmt.Fprint(conn, "HTTP/1.1 500 Oops\r\n\r\nthe body never ends")
	case behaviour == "refuses" && speaksQMP:
		fmt.Fprintln(conn, `{"error":{"desc":"not today"}}`)
	case behaviour == "refuses":
		fmt.Fprint(conn, "HTTP/1.1 400 Bad Request\r\nContent-Length: 9\r\n\r\nnot today")
	}
	time.Sleep(time.Hour)
	return nil
}

// answerWell logs each request to the console, and takes all but a snapshot.
func answerWell(w http.ResponseWriter, r *http.Request) {
	body, _ := io.ReadAll(r.Body)
	fmt.Printf("%s %s %s\n", r.Method, r.URL.Path, body)
	if slices.Contains([]string{"/snapshot/create", "/api/v1/vm.snapshot"}, r.URL.Path) {
		http.Error(w, "out of luck", http.StatusBadRequest)
		return
	}
	w.WriteHeader(http.StatusNoContent)
}
