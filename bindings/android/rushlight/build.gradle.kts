plugins { id("com.android.library") }

android {
    namespace = "rushlight.android"
    compileSdk = 35
    ndkVersion = "28.0.13004108"

    defaultConfig {
        minSdk = 26
        consumerProguardFiles("consumer-rules.pro")
        ndk { abiFilters += listOf("arm64-v8a", "x86_64") }
        externalNativeBuild {
            cmake {
                // An app that is being debugged still needs fast kernels.
                arguments += listOf("-DRUSHLIGHT_JVM=ON", "-DRUSHLIGHT_VULKAN=ON", "-DCMAKE_BUILD_TYPE=Release")
                targets += "rushlight_jni"
            }
        }
    }

    externalNativeBuild {
        cmake {
            path = file("../../../CMakeLists.txt")
            version = "3.25.0+"
        }
    }

    sourceSets["main"].java.srcDir("../../jvm/java")
}
