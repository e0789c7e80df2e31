package external_test

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"sync/atomic"
	"time"

	"github.com/clonecheck/clonecheck/harness/internal/targets/external"
)

// fakeVMM is a VMM that runs no guest. Its misbehaviours are the same whichever API it is spoken to in.
func fakeVMM(behaviour string) error {
	network, speaksPackets := "unix", os.Getenv("VMM") == "crosvm"
	if speaksPackets {
		network = "unixpacket"
	}
	listener, err := net.Listen(network, external.ControlSocket)
	if err != nil {
		return err
	}
	switch behaviour {
	case "works":
		return http.Serve(listener, failOnce("/api/v1/vm.snapshot", 1))
	case "fails its second resume":
		return http.Serve(listener, failOnce("/api/v1/vm.resume", 2))
	}
	conn, err := listener.Accept()
	if err != nil {
		return err
	}
	request := make([]byte, 4096)
	_, _ = conn.Read(request)
	speaksQMP := request[0] == '{'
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
	case behaviour == "exits slowly":
		conn.Close()
		time.Sleep(400 * time.Millisecond)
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
	case behaviour == "chatters" && !speaksPackets:
		fmt.Fprint(conn, "HTTP/1.1 500 Oops\r\n\r\nthe body never ends")
	case behaviour == "refuses" && speaksQMP:
		fmt.Fprintln(conn, `{"error":{"desc":"not today"}}`)
	case behaviour == "refuses":
		fmt.Fprint(conn, "HTTP/1.1 400 Bad Request\r\nContent-Length: 9\r\n\r\nnot today")
	}
	time.Sleep(time.Hour)
	return nil
}

// failOnce logs each request to the console, and takes all but the nth to a path.
func failOnce(path string, nth int32) http.HandlerFunc {
	var seen atomic.Int32
	return func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		fmt.Printf("%s %s %s\n", r.Method, r.URL.Path, body)
		if bytes.Contains(body, []byte("misspelt")) {
			http.Error(w, "unknown field `misspelt`, expected one of", http.StatusBadRequest)
			return
		}
		if r.URL.Path == path && seen.Add(1) == nth {
			http.Error(w, "out of luck", http.StatusBadRequest)
			return
		}
		w.WriteHeader(http.StatusNoContent)
	}
}
