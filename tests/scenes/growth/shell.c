// A shell's start-up is not growth, however large the environment is.
//
// $ gcc $SOURCE -o app
// $ env $(seq -f 'NAME%g=1' 400) report-cli gate --judge-all --fail-on-growth=all -- sh -c './app; ./app'
//   times 5
int main(void) { return 0; }
