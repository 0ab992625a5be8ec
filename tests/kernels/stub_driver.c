// A stand-in for libcuda.so.1 that has a version and one card, given as the macros VERSION, MAJOR and MINOR.
int cuDriverGetVersion(int* version) { return *version = VERSION, 0; }
int cuInit(unsigned flags) { return MAJOR ? 0 : 100; }  // CUDA_ERROR_NO_DEVICE
int cuDeviceGet(int* card, int ordinal) { return *card = ordinal, 0; }
int cuDeviceGetAttribute(int* value, int attribute, int card) {
    return *value = attribute == 75 ? MAJOR : attribute == 76 ? MINOR : 0, 0;
}
