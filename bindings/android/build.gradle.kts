plugins {
    id("com.android.application") apply false
    id("com.android.library") apply false
}
