// Command own-backend is an adapter that puts a Backend of your own under the whole suite.
package main

import "github.com/clonecheck/clonecheck/harness/target/intree"

func main() {
	intree.Main(intree.Config{Backend: name, Open: open})
}
